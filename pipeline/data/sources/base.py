"""Labelled image files, whatever layout they came in."""

from dataclasses import dataclass
from pathlib import Path

from ..images import Box


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    label: str
    box: Box | None = None


@dataclass(frozen=True)
class Source:
    root: Path
    layout: str
    images: list[LabelledImage]

    @property
    def classes(self) -> list[str]:
        return sorted({image.label for image in self.images})
