"""Labelled image files, whatever layout they came in, and the ways to read a source."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ....models.errors import InputError, listing
from ....models.images import Box
from ..names import Split, Splits, as_text

PAPERS_LAYOUTS = ("CUB", "NABirds", "FGVC", "Stanford")


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    label: str
    box: Box | None = None
    frame: tuple[int, int] | None = None  # the width and height that the label file declares
    group: str | None = None  # as a column, a folder or a half of the data set names it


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
    group_sources: Sequence[str] = ()  # what named the images' groups, for messages

    @property
    def classes(self) -> list[str]:
        return sorted({image.label for image in self.images})


def as_split(placed: Iterable[tuple[Split | None, str]]) -> Splits:
    """Gather classes by their splits. It is empty unless there is a training part and another."""
    classes: dict[Split, set[str]] = defaultdict(set)
    for split, label in placed:
        if split:
            classes[split].add(label)
    is_divided = "train" in classes and len(classes) > 1
    return {split: sorted(labels) for split, labels in classes.items() if is_divided}


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to give a source's images their classes."""

    what: str  # for the user, such as "The folders at depth 2"
    labels: Mapping[Path, str]
    options: Sequence[str | Path]  # that name it on the command line
    dataset: Callable[[], Dataset]  # which checks every row, so it is for the one that is taken
    files: tuple[Path, ...] = ()  # the label files, if it is a column of theirs
    listed: int = 0  # the images that those files have a row for, with a class or without
    is_sure: bool = False  # a column with a heading such as `species`
    is_declared: bool = False  # a sheet at the top, with headings such as filename,label
    is_doubtful: bool = False  # it is taken only if the user names it

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.labels.values()))

    def _overlap(self, other: "Reading") -> tuple[int, int, int]:
        """Count, among the images that both label, the pairs of classes, ours and theirs."""
        pairs = {(a, b) for path, a in self.labels.items() if (b := other.labels.get(path))}
        return len(pairs), len({a for a, _ in pairs}), len({b for _, b in pairs})

    def agrees_with(self, other: "Reading") -> bool:
        """Whether both divide the images that they share alike, whatever they call the classes."""
        pairs, ours, theirs = self._overlap(other)
        return 0 < pairs == ours == theirs

    def is_nested_with(self, other: "Reading") -> bool:
        """Whether one divides the other's classes, as species do a genus, but for a few slips."""
        pairs, ours, theirs = self._overlap(other)
        return pairs <= 1.2 * max(ours, theirs)

    def is_like(self, other: "Reading") -> bool:
        """Whether both give the same classes. Beside class folders, a file may skip some images."""
        if self.files and other.files and self.labels.keys() != other.labels.keys():
            return False
        return len(self.classes) == len(other.classes) and self.agrees_with(other)


@dataclass(frozen=True)
class LabelOptions:
    """The user's say in where the labels and the groups are."""

    files: tuple[Path, ...] = ()
    column: str | None = None
    depth: int | None = None
    exclude: tuple[Path, ...] = ()
    # For messages: the user's command without the first three, and its IMAGES, perhaps an archive.
    command: tuple[str, ...] = ()
    images: Path | None = None
    group_column: str | None = None
    is_partial: bool = False  # whether other visits may follow, so that a lone one is a group too
    no_groups: bool = False  # not even from EXIF or near-copies

    def within(self, root: Path) -> "LabelOptions":
        """Find the paths that the user gave, from the current folder or from the images'."""

        def place(given: Path, option: str) -> Path:
            whole, images = given.parent.resolve() / given.name, (self.images or root).resolve()
            inside = [root / whole.relative_to(images)] if whole.is_relative_to(images) else []
            places = (
                [*inside, given, root / given] if option == "labels" else [*inside, root / given]
            )
            if found := next(filter(Path.exists, places), None):
                return found
            raise InputError(f"--{option} {given} was not found in {self.images or root}.")

        files = tuple(place(path, "labels") for path in self.files)
        return replace(self, files=files, exclude=tuple(place(p, "exclude") for p in self.exclude))

    def offer(self, root: Path, readings: Iterable[Reading]) -> str:
        """Describe each reading, with a command that takes it, as lines that end a message."""
        lines = []
        for each in sorted(readings, key=_unlikelihood):
            count = f"{len(each.classes):,} classes, {len(each.labels):,} images"
            lines.append(f"\n  {each.what}: {count} ({listing(each.classes, 3)})")
            words = (self._word(root, word) for word in each.options)
            lines.append(f"\n    {shlex.join([*self.command, *words])}")
        return as_text("".join(lines))

    def _word(self, root: Path, word: str | Path) -> str:
        if isinstance(word, Path) and self.images and word.is_relative_to(root):
            word = self.images / word.relative_to(root)
        return str(word)


def _unlikelihood(each: Reading) -> tuple[int, ...]:
    """Put sure columns first, folders without real names last, and otherwise the finest first."""
    names = "".join(each.classes)
    is_odd = not each.files and ("/" in names or not any(map(str.isalpha, names)))
    return not each.is_sure, is_odd, -len(each.classes), not each.files, -len(each.labels)
