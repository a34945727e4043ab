"""Labelling images from Python. These names are public."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from PIL import Image

from ..models.checkpoint import Model
from ..models.errors import FewsweepError, InputError
from ..models.images import ImageSource
from ..models.labelling import Labeller, Prediction
from .tracking.registry import open_model
from .training.prediction import query_files, support_files
from .workspace import DEFAULT_WORKSPACE, WORKSPACE_VARIABLE, Workspace

__all__ = ["Classifier", "FewShotModel", "FewsweepError", "InputError", "Prediction", "load_model"]

_Folder = str | os.PathLike[str]
_Images = ImageSource | Iterable[ImageSource]


class Classifier:
    """A model that has taken its support set. `FewShotModel.with_support` makes one."""

    def __init__(self, labeller: Labeller) -> None:
        self._labeller = labeller

    @property
    def classes(self) -> list[str]:
        return list(self._labeller.classes)

    def predict(self, image: ImageSource) -> Prediction:
        """Label one image: a path, a file's bytes or a PIL image."""
        if isinstance(image, list | tuple):
            raise InputError("predict takes one image. For several, use predict_many.")
        return next(self._labeller.label([_checked(image)]))

    def predict_many(self, images: _Images) -> Iterator[Prediction]:
        """Label any number, or a folder's, in order. They are read a batch at a time."""
        return self._labeller.label(_each(images))


class FewShotModel:
    """A trained model. `load_model` makes one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def with_support(self, support: _Folder | Mapping[str, _Images]) -> Classifier:
        """From a folder of class folders, or from each class's name to its image or images."""
        if not isinstance(support, str | os.PathLike | Mapping):
            raise InputError("The support set is a folder, or a dict from class names to images.")
        given = support if isinstance(support, Mapping) else support_files(Path(support))
        examples = {name: list(_each(images)) for name, images in given.items()}
        return Classifier(Labeller(self._model, examples))


def load_model(model: _Folder, workspace: _Folder | None = None) -> FewShotModel:
    """`model` is a folder, or a URI such as `models:/birds@champion` in `workspace`."""
    root = Path(workspace or os.environ.get(WORKSPACE_VARIABLE) or DEFAULT_WORKSPACE)
    return FewShotModel(open_model(Workspace(root), os.fspath(model)))


def _checked(image: object) -> ImageSource:
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        kind = type(image).__name__
        raise InputError(f"An image is a path, a file's bytes or a PIL image, not {kind}.")
    return image


def _each(images: _Images) -> Iterable[ImageSource]:
    if isinstance(images, str | os.PathLike):
        return query_files([Path(images)])
    if isinstance(images, bytes) or not isinstance(images, Iterable):
        return [_checked(images)]
    return map(_checked, images)
