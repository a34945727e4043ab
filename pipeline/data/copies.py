"""Identical images, which could sit on both sides of an episode, or in two splits."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .names import Split
from .sources.base import LabelledImage


@dataclass(frozen=True)
class Entry:
    image: LabelledImage
    split: Split
    sha256: str  # of its file; empty if that is missing or empty


@dataclass(frozen=True)
class Copies:
    entries: list[Entry]

    @property
    def classes(self) -> list[str]:
        return sorted({entry.image.label for entry in self.entries})

    @property
    def dropped(self) -> list[Entry]:
        """Within a class the first is kept. Across classes no label can be trusted."""
        return self.entries[1:] if len(self.classes) == 1 else self.entries

    @property
    def reason(self) -> str:
        if len(self.classes) == 1:
            return f"a copy of {self.entries[0].image.path.name}"
        return f"the same image is under {' and '.join(self.classes)}"


def without_copies(
    entries: Iterable[Entry], content: Callable[[Entry], str]
) -> tuple[list[Entry], list[Copies]]:
    """The entries that stay, in their order, and each set with the same `content`."""
    entries, groups = list(entries), defaultdict(list)
    for entry in entries:
        if key := content(entry):
            groups[key].append(entry)
    copies = [Copies(group) for group in groups.values() if len(group) > 1]
    dropped = {entry for each in copies for entry in each.dropped}
    return [entry for entry in entries if entry not in dropped], copies
