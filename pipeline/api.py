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
from .training.prediction import support_files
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
        if not _is_one(image):
            raise InputError("predict takes one image. For several, use predict_many.")
        return next(self._labeller.label([image]))

    def predict_many(self, images: _Images) -> Iterator[Prediction]:
        """Label any number, in order. They are read a batch at a time, as results are taken."""
        return self._labeller.label(_each(images))


class FewShotModel:
    """A trained model. `load_model` makes one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def with_support(self, support: _Folder | Mapping[str, _Images]) -> Classifier:
        """From a folder of class folders, or from each class's name to its image or images."""
        given = support if isinstance(support, Mapping) else support_files(Path(support))
        examples = {name: list(_each(images)) for name, images in given.items()}
        return Classifier(Labeller(self._model, examples))


def load_model(model: _Folder, workspace: _Folder | None = None) -> FewShotModel:
    """`model` is a folder, or a URI such as `models:/birds@champion` in `workspace`."""
    root = Path(workspace or os.environ.get(WORKSPACE_VARIABLE) or DEFAULT_WORKSPACE)
    return FewShotModel(open_model(Workspace(root), os.fspath(model)))


def _is_one(given: object) -> bool:
    return isinstance(given, str | os.PathLike | bytes | Image.Image)


def _each(images: _Images) -> Iterator[ImageSource]:
    for image in [images] if _is_one(images) else images:  # type: ignore[union-attr]
        if not _is_one(image):
            raise InputError(
                f"An image is a path, a file's bytes or a PIL image, not {type(image).__name__}."
            )
        yield image  # type: ignore[misc]
