"""Which of a pack's classes and images a model has met before."""

import base64
from collections.abc import Iterable
from typing import NamedTuple

from ...models.checkpoint import Card
from ..data.names import Split
from ..data.pack import Pack, file_checksums
from .state import training_record

_BYTES = 8  # of each checksum


class Overlap(NamedTuple):
    classes: list[str]
    images: int  # the same files, under whatever class


def fingerprints(pack: Pack, split: Split) -> str:
    """The start of each file's SHA-256, joined, in base64."""
    return base64.b64encode(b"".join(_starts(file_checksums(pack, split)))).decode()


def overlap(card: Card, pack: Pack, split: Split) -> Overlap:
    """With those that it learned from and, for `test`, with those that it was chosen on."""
    record = training_record(card)
    met = [(record.train_classes, record.train_images)] if record.learned else []
    met += [(record.val_classes, record.val_images)] if split == "test" else []
    joined = b"".join(base64.b64decode(images) for _, images in met)
    files = {joined[start : start + _BYTES] for start in range(0, len(joined), _BYTES)}
    classes = {name for names, _ in met for name in names}
    return Overlap(
        sorted(classes.intersection(pack.manifest.splits[split].classes)),
        sum(start in files for start in _starts(file_checksums(pack, split))),
    )


def _starts(checksums: Iterable[str]) -> list[bytes]:
    return [bytes.fromhex(checksum)[:_BYTES] for checksum in checksums]
