"""What a user's own method is written with. These names are public."""

from .heads.base import FeatureShape, Head, Support, TrainingBatch
from .methods.base import Method

__all__ = ["FeatureShape", "Head", "Method", "Support", "TrainingBatch"]
