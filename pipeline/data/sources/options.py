"""The user's say in where the labels are, and the commands that offer each choice."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ....models.errors import listing
from ..names import as_text

_MOST_OFFERED = 12


class Offer(NamedTuple):
    """One way to read the labels."""

    what: str
    classes: Sequence[str]
    options: Sequence[str | Path]


@dataclass(frozen=True)
class LabelOptions:
    files: tuple[Path, ...] = ()
    column: str | None = None
    depth: int | None = None
    # For messages: the user's command without those three, and its IMAGES, which may be an archive.
    command: tuple[str, ...] = ()
    images: Path | None = None

    def offers(self, root: Path, offers: Sequence[Offer]) -> str:
        """Lines to end a message with."""
        lines = []
        for what, classes, options in offers[:_MOST_OFFERED]:
            lines.append(f"  {what}: {len(classes):,} classes ({listing(classes, 3)})")
            if self.command:
                words = (self._word(root, word) for word in options)
                lines.append(f"    {shlex.join([*self.command, *words])}")
        if not self.command:
            lines.append("To choose, give a label file that has only that column.")
        return as_text("".join(f"\n{line}" for line in lines))

    def _word(self, root: Path, word: str | Path) -> str:
        if isinstance(word, Path) and self.images and word.is_relative_to(root):
            word = self.images / word.relative_to(root)
        return str(word)
