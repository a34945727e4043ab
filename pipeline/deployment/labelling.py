"""Labelling images: they are decoded and scored a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...models.calibration import KEEP_KNOWN, GalleryFit
from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ...models.images import ImageSource, Pixels, UnreadableImage, decode, image_name
from .inference import Examples, Recogniser, embeddings, encode


@dataclass(frozen=True)
class Prediction:
    image: str | None  # its path, if it was given by one
    label: str  # the best class, even if it is not `known`
    scores: dict[str, float]  # class name to probability
    known: bool = True
    familiarity: float = 1.0  # the share of known photographs that would look less familiar
    nearest: str | None = None  # the example that is most like it
    top: list[str] = field(default_factory=list)  # the best classes, from `label` down


class Explained(NamedTuple):
    prediction: Prediction
    source: ImageSource
    cosines: Tensor  # to every example, class after class


class UnreadableQueries(InputError):
    """Some queries cannot be read. It is raised after all the others have been labelled."""


class Labeller:
    """A `Recogniser` with the names of its classes and examples, which labels image files."""

    def __init__(
        self,
        model: Model,
        examples: Mapping[str, Examples],
        earlier: "Labeller | None" = None,
        fit: GalleryFit | None = None,
    ) -> None:
        """Take classes of any sizes. Work on those that `earlier` had too is taken over."""
        self.model, self.classes = model, sorted(examples)
        self.examples = {name: examples[name] for name in self.classes}
        classes, device = list(self.examples.values()), model.network.device
        before = earlier.recogniser if earlier else None
        self.recogniser: Recogniser = Recogniser(model, classes, before, fit)
        self._names = [name for each in classes for name in each.names]
        self._starts = dict(zip(self.classes, accumulate([0, *map(len, classes)]), strict=False))
        self._embeddings = torch.cat([each.embeddings for each in classes]).to(device)
        # A head that cannot take these classes says so now.
        self.recogniser.scorer(classes[0].features[:1].to(device))

    def label(
        self,
        images: Iterable[ImageSource],
        unreadable: dict[int, str] | None = None,
        keep_known: float = KEEP_KNOWN,
        top: int = 1,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each image, in order.

        If `unreadable` is a dict, an image that cannot be read is noted there under its place, and
        `UnreadableQueries` is raised at the end.
        """
        return (each.prediction for each in self.explain(images, unreadable, keep_known, top))

    def explain(
        self,
        images: Iterable[ImageSource],
        unreadable: dict[int, str] | None,
        keep_known: float,
        top: int,
    ) -> Iterator[Explained]:
        """Do as `label` does, and also give each query's cosine to every example."""
        queries, labelled = decoded(self.model, numbered(images, "query #"), unreadable), 0
        for batch, features in encoded(self.model, queries):
            labelled += len(batch)
            verdicts = self.recogniser.scorer(features)
            cosines = embeddings(features) @ self._embeddings.T
            ranked = verdicts.probabilities.argsort(dim=1, descending=True, stable=True)[:, :top]
            known, nearest = verdicts.known(keep_known).tolist(), cosines.argmax(1).tolist()
            for row, image in enumerate(batch):
                best = [self.classes[place] for place in ranked[row].tolist()]
                prediction = Prediction(
                    image=image_name(image.source),
                    label=best[0],
                    scores=dict(
                        zip(self.classes, verdicts.probabilities[row].tolist(), strict=True)
                    ),
                    known=known[row],
                    familiarity=verdicts.familiarity[row].item(),
                    nearest=self._names[nearest[row]],
                    top=best,
                )
                yield Explained(prediction, image.source, cosines[row])
        if unreadable:
            raise UnreadableQueries(
                f"{len(unreadable):,} of the {labelled + len(unreadable):,} queries cannot be "
                f"read, and have no label: {listing(unreadable.values())}. Mend them, or leave "
                "them out."
            )

    def nearest_in(self, label: str, cosines: Tensor) -> int:
        """Find which of a class's examples is most like the query of an `Explained`."""
        start = self._starts[label]
        return int(cosines[start : start + len(self.examples[label])].argmax())


class Decoded(NamedTuple):
    source: ImageSource
    name: str  # its path or, if it has none, what messages call it
    pixels: Pixels


def numbered(images: Iterable[ImageSource], pattern: str) -> Iterator[tuple[str, ImageSource]]:
    return ((pattern.replace("#", str(n), 1), image) for n, image in enumerate(images, 1))


def decoded(
    model: Model,
    images: Iterable[tuple[str, ImageSource]],
    unreadable: dict[int, str] | None = None,
) -> Iterator[Decoded]:
    """Decode named images. If `unreadable` is a dict, a bad one is noted there and passed over."""
    side = model.card.preprocessing.stored_size
    for place, (name, image) in enumerate(images):
        try:
            yield Decoded(image, image_name(image) or name, decode(image, side, name=name))
        except UnreadableImage as error:
            if unreadable is None:
                raise InputError(f"Cannot read {error}. Mend it, or leave it out.") from None
            unreadable[place] = str(error)


def batches(model: Model, images: Iterator[Decoded]) -> Iterator[tuple[list[Decoded], Tensor]]:
    """Yield the images a batch at a time, with their pixels as one tensor."""
    while batch := list(islice(images, model.card.preprocessing.batch_size)):
        yield batch, torch.from_numpy(np.stack([image.pixels for image in batch]))


def encoded(model: Model, images: Iterator[Decoded]) -> Iterator[tuple[list[Decoded], Tensor]]:
    """Yield the images a batch at a time, with their features."""
    return ((batch, encode(model, pixels)) for batch, pixels in batches(model, images))


def encode_support(
    model: Model, support: Mapping[str, Sequence[ImageSource]]
) -> dict[str, Examples]:
    """Encode each class's images as its examples."""
    _require_classes(support)
    labels, sources, names, parts = sorted(support), [], [], []
    images = (image for label in labels for image in _by_pixels(model, label, support[label]))
    for batch, features in encoded(model, images):
        sources += [image.source for image in batch]
        names += [image.name for image in batch]
        parts.append(features)
    found, start, features = {}, 0, torch.cat(parts)
    for label in labels:
        rows = slice(start, start := start + len(support[label]))
        found[label] = Examples(features[rows], names[rows], sources[rows])
    return found


def _require_classes(support: Mapping[str, Sequence[object]]) -> None:
    if len(support) < 2:
        raise InputError(f"The support set needs two classes or more, and has {len(support)}.")
    if empty := [name for name, images in support.items() if not images]:
        raise InputError(f"The class {empty[0]!r} has no example. Give it at least one.")


def _by_pixels(model: Model, label: str, images: Sequence[ImageSource]) -> list[Decoded]:
    """Decode a class's images and sort them, so that the order of its files changes no score."""
    found = decoded(model, numbered(images, f"example # of {label!r}"))
    return sorted(found, key=lambda image: image.pixels.tobytes())
