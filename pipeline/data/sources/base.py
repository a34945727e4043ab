"""Labelled image files, whatever layout they came in."""

from dataclasses import dataclass, field
from pathlib import Path

from ....models.images import Box
from ..names import Splits


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    label: str
    box: Box | None = None


@dataclass(frozen=True)
class Dataset:
    root: Path
    layout: str
    images: list[LabelledImage]
    ids: dict[str, str] = field(default_factory=dict)  # other names for classes, such as their ids
    folders: Splits = field(default_factory=dict)  # the classes under train/, val/ and test/
    parts: str = "folders"  # what gave that split, for messages
    split_doubt: str | None = None  # why it has no split of its own, if it has several
    left_out: dict[Path, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the user, if this reading is the one taken

    @property
    def classes(self) -> list[str]:
        return sorted({image.label for image in self.images})
