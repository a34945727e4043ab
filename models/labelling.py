"""Labelling images from a few examples of each class."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checkpoint import Model
from .errors import FewsweepError, InputError
from .heads.base import Support
from .images import ImageSource, Pixels, UnreadableImage, decode, image_name

# Subsets are prepared once while they hold at most this many times the support set's examples.
_MOST_REPEATS = 4

_Decoded = tuple[str | None, Pixels]  # with its path


@dataclass(frozen=True)
class Prediction:
    image: str | None  # its path, if it was given by one
    label: str
    scores: dict[str, float]  # class name to probability


class Labeller:
    """A model that has taken its support set. The classes may differ in size."""

    @torch.no_grad()
    def __init__(self, model: Model, examples: Mapping[str, Sequence[ImageSource]]) -> None:
        if len(examples) < 2:
            raise InputError(f"The support set needs two classes or more, and has {len(examples)}.")
        if empty := [name for name, images in examples.items() if not images]:
            raise InputError(f"The class {empty[0]!r} has no example. Give it at least one.")
        self._model = model
        self.classes = sorted(examples)
        images = (image for name in self.classes for image in self._examples(name, examples[name]))
        self._features = torch.cat([batch for _, batch in self._encoded(images)])
        counts = [len(examples[name]) for name in self.classes]
        self._subsets, self._shots = _equal_subsets(counts), (min(counts),) * len(counts)
        fits = sum(map(len, self._subsets)) <= _MOST_REPEATS * sum(counts)
        self._prepared = list(self._prepare()) if fits else None
        self._probabilities(self._features[:1])  # a head that cannot take this way says so now

    def label(
        self, images: Iterable[ImageSource], unreadable: list[str] | None = None
    ) -> Iterator[Prediction]:
        """One prediction for each image, in order. Images are read a batch at a time.

        With a list for `unreadable`, such images are named there and passed over.
        """
        numbered = ((f"query {place}", image) for place, image in enumerate(images, 1))
        for names, features in self._encoded(self._decoded(numbered, unreadable)):
            for name, row in zip(names, self._probabilities(features).tolist(), strict=True):
                scores = dict(zip(self.classes, row, strict=True))
                yield Prediction(name, max(scores, key=scores.__getitem__), scores)

    @torch.no_grad()
    def _probabilities(self, features: Tensor) -> Tensor:
        head = self._model.network.head
        queries = head.prepare_queries(features)
        each = [head.compare(subset, queries) for subset in self._prepared or self._prepare()]
        logits = torch.stack(each).double().mean(0)
        if not logits.isfinite().all():
            raise FewsweepError("The model's scores are not finite numbers.")
        return (logits / self._model.card.temperature_at(self._shots[0])).softmax(1)

    def _prepare(self) -> Iterator[Any]:
        for rows in self._subsets:
            yield self._model.network.head.prepare_support(
                Support(self._features[rows], self._shots)
            )

    def _examples(self, name: str, images: Sequence[ImageSource]) -> list[_Decoded]:
        """In an order of their own, since some may be in more subsets than others."""
        numbered = ((f"example {n} of {name!r}", image) for n, image in enumerate(images, 1))
        return sorted(self._decoded(numbered, None), key=lambda decoded: decoded[1].tobytes())

    def _decoded(
        self, images: Iterable[tuple[str, ImageSource]], unreadable: list[str] | None
    ) -> Iterator[_Decoded]:
        side = self._model.card.preprocessing.stored_size
        for place, image in images:
            try:
                yield image_name(image), decode(image, side, name=place)
            except UnreadableImage as error:
                if unreadable is None:
                    raise InputError(f"Cannot read {error}. Mend it, or leave it out.") from None
                unreadable.append(str(error))

    @torch.no_grad()
    def _encoded(self, images: Iterator[_Decoded]) -> Iterator[tuple[Sequence[str | None], Tensor]]:
        network, preprocessing = self._model.network, self._model.card.preprocessing
        while batch := list(islice(images, preprocessing.batch_size)):
            names, pixels = zip(*batch, strict=True)
            stacked = torch.from_numpy(np.stack(pixels)).to(network.device)
            yield names, network.encode(preprocessing.evaluation_view(stacked))


def _equal_subsets(counts: list[int]) -> list[list[int]]:
    """Rows of the support set, as many from each class, that between them use every example.

    Scored whole, a larger class wins far too often: it offers more neighbours to match.
    """
    fewest, starts = min(counts), list(accumulate(counts, initial=0))
    return [
        [
            start + (first + offset) % count
            for start, count in zip(starts, counts, strict=False)
            for offset in range(fewest)
        ]
        for first in range(0, max(counts), fewest)
    ]
