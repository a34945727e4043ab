"""Which of a pack's classes and images a model has met before."""

import base64
from collections.abc import Iterable
from typing import NamedTuple

from ...models.checkpoint import Card
from ..data.names import Split, folded
from ..data.pack import Pack, file_checksums
from .training_record import training_record

_BYTES = 8  # of each checksum


class Overlap(NamedTuple):
    classes: list[str]
    images: int  # the same files, under whatever class


def fingerprints(pack: Pack, split: Split) -> str:
    """Join the first bytes of each file's SHA-256, in base64."""
    return base64.b64encode(b"".join(_starts(file_checksums(pack, split)))).decode()


def overlap(card: Card, pack: Pack, split: Split) -> Overlap:
    """Find what a split shares with a model's training data and, for `test`, its val data."""
    record = training_record(card)
    met = [(record.train_classes, record.train_images)] if record.learned else []
    if split == "test":
        met.append((record.val_classes, record.val_images))
    files = {start for _, images in met for start in _read(images)}
    classes = {folded(name) for names, _ in met for name in names}
    return Overlap(
        sorted(name for name in pack.manifest.splits[split].classes if folded(name) in classes),
        sum(start in files for start in _starts(file_checksums(pack, split))),
    )


def files_trained_on(card: Card, checksums: Iterable[str]) -> int:
    """Count the files, given by their checksums, that a model has learned from."""
    record = training_record(card)
    files = _read(record.train_images if record.learned else "")
    return sum(start in files for start in _starts(checksums))


def _read(fingerprints: str) -> set[bytes]:
    joined = base64.b64decode(fingerprints)
    return {joined[start : start + _BYTES] for start in range(0, len(joined), _BYTES)}


def _starts(checksums: Iterable[str]) -> list[bytes]:
    return [bytes.fromhex(checksum)[:_BYTES] for checksum in checksums]
