"""A model or a gallery that stays loaded, to label many images from Python. These are public."""

from ...models.errors import FewsweepError, InputError
from ..deployment.labelling import Prediction
from .gallery import Gallery
from .model import Classifier, FewShotModel, load_model

__all__ = [
    "Classifier",
    "FewShotModel",
    "FewsweepError",
    "Gallery",
    "InputError",
    "Prediction",
    "load_model",
]
