"""What a user's own method is written with. These names are public."""

from .heads.base import FeatureShape, Head, Support, TrainingBatch
from .methods.base import Method
from .registry import find_method

__all__ = ["FeatureShape", "Head", "Method", "Support", "TrainingBatch", "built_in"]


def built_in(name: str) -> type[Method]:
    """Return a built-in method's class. A subclass keeps its head, and can replace its encoder."""
    return find_method(name)
