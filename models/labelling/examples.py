"""From images to their features, and a class's examples once they are encoded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..checkpoint import Model
from ..errors import InputError
from ..images import ImageSource, Pixels, UnreadableImage, decode, image_name


@dataclass(frozen=True, eq=False)
class Examples:
    """One class's. It is told from another by identity, so work on it can be kept."""

    features: Tensor  # [examples, channels, h, w]
    names: Sequence[str] = ()
    pictures: Sequence[ImageSource] = ()  # to show them by

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def embeddings(self) -> Tensor:
        return embeddings(self.features)

    def without(self, row: int) -> "Examples":
        return Examples(torch.cat([self.features[:row], self.features[row + 1 :]]))


class Decoded(NamedTuple):
    source: ImageSource
    name: str  # its path or, if it has none, what messages call it
    pixels: Pixels


def embeddings(features: Tensor) -> Tensor:
    """[n, channels], each of length one."""
    return F.normalize(features.mean((2, 3)))


def numbered(images: Iterable[ImageSource], pattern: str) -> Iterator[tuple[str, ImageSource]]:
    return ((pattern.replace("#", str(n), 1), image) for n, image in enumerate(images, 1))


def decoded(
    model: Model,
    images: Iterable[tuple[str, ImageSource]],
    unreadable: dict[int, str] | None = None,
) -> Iterator[Decoded]:
    """With a dict for `unreadable`, such images are named there by place, and passed over."""
    side = model.card.preprocessing.stored_size
    for place, (name, image) in enumerate(images):
        try:
            yield Decoded(image, image_name(image) or name, decode(image, side, name=name))
        except UnreadableImage as error:
            if unreadable is None:
                raise InputError(f"Cannot read {error}. Mend it, or leave it out.") from None
            unreadable[place] = str(error)


@torch.no_grad()
def encoded(model: Model, images: Iterator[Decoded]) -> Iterator[tuple[list[Decoded], Tensor]]:
    """A batch at a time."""
    network, preprocessing = model.network, model.card.preprocessing
    while batch := list(islice(images, preprocessing.batch_size)):
        pixels = torch.from_numpy(np.stack([image.pixels for image in batch])).to(network.device)
        yield batch, network.encode(preprocessing.evaluation_view(pixels))


def encode_support(
    model: Model, support: Mapping[str, Sequence[ImageSource]]
) -> dict[str, Examples]:
    require_classes(support)
    labels, sources, names, batches = sorted(support), [], [], []
    images = (image for label in labels for image in _by_pixels(model, label, support[label]))
    for batch, features in encoded(model, images):
        sources += [image.source for image in batch]
        names += [image.name for image in batch]
        batches.append(features)
    found, start, features = {}, 0, torch.cat(batches)
    for label in labels:
        rows = slice(start, start := start + len(support[label]))
        found[label] = Examples(features[rows], names[rows], sources[rows])
    return found


def require_classes(support: Mapping[str, Sequence[object]]) -> None:
    if len(support) < 2:
        raise InputError(f"The support set needs two classes or more, and has {len(support)}.")
    if empty := [name for name, images in support.items() if not images]:
        raise InputError(f"The class {empty[0]!r} has no example. Give it at least one.")


def _by_pixels(model: Model, label: str, images: Sequence[ImageSource]) -> list[Decoded]:
    """So that the order that they were given in changes no score."""
    found = decoded(model, numbered(images, f"example # of {label!r}"))
    return sorted(found, key=lambda image: image.pixels.tobytes())
