"""Labelling images from a few examples of each class."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...models.checkpoint import Model
from ...models.errors import InputError
from ...models.heads.base import Support
from ...models.images import UnreadableImage, decode
from ..data.sources.folders import image_files, read_class_folders
from .evaluation import batch_size, encode


@dataclass(frozen=True)
class Prediction:
    image: str
    label: str
    scores: dict[str, float]  # class name to probability


def query_files(queries: Iterable[Path]) -> list[Path]:
    """Files as given, and the images under folders."""
    files = []
    for query in queries:
        if not query.exists():
            raise InputError(f"{query} does not exist. Give image files, or folders of them.")
        found = list(image_files(query)) if query.is_dir() else [query]
        if not found:
            raise InputError(f"{query} has no images in it. Give image files, or folders of them.")
        files += found
    return files


@torch.no_grad()
def predict(model: Model, support: Path, queries: Sequence[Path]) -> Iterator[Prediction]:
    """`support` has a folder of examples for each class, and the folders may differ in size."""
    examples = sorted(read_class_folders(support).images, key=lambda image: image.label)
    counts = Counter(example.label for example in examples)
    if len(counts) < 2:
        raise InputError(f"{support} has one class folder. Add examples of at least one more.")
    head = model.network.head
    features = torch.cat([batch for _, batch in _features(model, [e.path for e in examples])])
    subsets = _equal_subsets(list(counts.values()))
    shots = (min(counts.values()),) * len(counts)
    for paths, batch in _features(model, queries):
        prepared = head.prepare_queries(batch)
        classes = (head.prepare_support(Support(features[rows], shots)) for rows in subsets)
        logits = torch.stack([head.compare(subset, prepared) for subset in classes]).mean(0)
        for path, row in zip(paths, logits.double().softmax(1).tolist(), strict=True):
            scores = dict(zip(counts, row, strict=True))
            yield Prediction(str(path), max(scores, key=scores.__getitem__), scores)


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


def _features(model: Model, paths: Sequence[Path]) -> Iterator[tuple[Sequence[Path], Tensor]]:
    preprocessing = model.card.preprocessing
    step = batch_size(preprocessing)
    for start in range(0, len(paths), step):
        batch = paths[start : start + step]
        try:
            pixels = np.stack([decode(path, preprocessing.stored_size) for path in batch])
        except UnreadableImage as error:
            raise InputError(f"Cannot read {error}. Mend it, or leave it out.") from None
        yield batch, encode(model.network, preprocessing, pixels)
