"""A loaded model, and one that has taken a support set."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import Model
from ...models.devices import choose_device
from ...models.errors import InputError
from ...models.images import ImageSource
from ..commands import options as opt
from ..commands.arguments import checked, public
from ..data.prediction_inputs import Images, SupportSet, checked_image, each_image, support_images
from ..deployment.inference import embeddings
from ..deployment.labelling import Labeller, Prediction, decoded, encode_support, encoded, numbered
from ..model_lookup import open_model
from ..workspace import Workspace


class Classifier:
    """A model that has taken its support set. `FewShotModel.with_support` makes one."""

    def __init__(self, labeller: Labeller) -> None:
        self._labeller = labeller

    @property
    def classes(self) -> list[str]:
        """The classes' names, sorted."""
        return list(self._labeller.classes)

    def predict(
        self, image: ImageSource, *, top: int = 1, keep_known: float = KEEP_KNOWN
    ) -> Prediction:
        """Label one image: a path, a file's bytes, a PIL image or a NumPy array.

        Args:
            top: How many of the best classes to list.
            keep_known: The share of photographs of these classes that must count as `known`.
        """
        if isinstance(image, list | tuple):
            raise InputError("predict takes one image. For several, use predict_many.")
        if isinstance(image, str | os.PathLike) and Path(image).is_dir():
            raise InputError(f"{image} is a folder. For its images, use predict_many.")
        return next(self.predict_many([checked_image(image)], top=top, keep_known=keep_known))

    @checked
    def predict_many(
        self, images: opt.Queries, *, top: opt.Top = 1, keep_known: opt.KeepKnown = KEEP_KNOWN
    ) -> Iterator[Prediction]:
        """Label several images, or a folder of them, in order. They are read a batch at a time."""
        return self._labeller.label(each_image(images), None, keep_known or KEEP_KNOWN, top or 1)

    def embed(self, images: Images) -> NDArray[np.float32]:
        """Give each image's embedding, as `FewShotModel.embed` does."""
        return FewShotModel(self._labeller.model).embed(images)


class FewShotModel:
    """A trained model. `load_model` makes one."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def with_support(self, support: SupportSet) -> Classifier:
        """Encode examples: a folder of class folders, or a dict from class names to images."""
        model = self._model
        return Classifier(Labeller(model, encode_support(model, support_images(support))))

    def embed(self, images: Images) -> NDArray[np.float32]:
        """Give each image's embedding, which is the mean of its features, scaled to length one.

        It takes one image, any number, or a folder.
        """
        given = decoded(self._model, numbered(each_image(images), "image #"))
        rows = [embeddings(features).cpu().numpy() for _, features in encoded(self._model, given)]
        if not rows:
            raise InputError("There is no image to embed.")
        return np.concatenate(rows)


@public
def load_model(
    model: opt.Model, workspace: opt.Workspace = None, *, device: opt.Device = None
) -> FewShotModel:
    """Load a model, to label images of any classes from a few examples of each."""
    return FewShotModel(
        open_model(Workspace.at(workspace), os.fspath(model), choose_device(device))
    )
