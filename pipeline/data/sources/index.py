"""Finding the image that a label file's row names, in a time that does not grow with the images."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from ....models.errors import InputError, listing
from ..names import Split, class_name, split_in
from .containers import is_beside_images
from .folders import image_files

Parts = tuple[str, ...]


class ImageIndex:
    """The images under a folder. A row cannot name a file outside that folder."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _folders(self) -> dict[Path, Parts]:
        """Of each image, below the root."""
        start = len(self.root.parts)
        return {path: tuple(map(_folded, path.parts[start:-1])) for path in image_files(self.root)}

    @cached_property
    def _by_ending(self) -> dict[Parts, list[Path]]:
        """By every tail of their paths, with and without the file's extension."""
        found = defaultdict(list)
        for path, folders in self._folders.items():
            for name in {_folded(path.name), _folded(path.stem)}:
                for start in range(len(folders) + 1):
                    found[*folders[start:], name].append(path)
        return dict(found)

    @cached_property
    def _by_ancestor(self) -> dict[tuple[str, str], list[Path]]:
        found = defaultdict(list)
        for path, folders in self._folders.items():
            for name in {_folded(path.name), _folded(path.stem)}:
                for folder in set(folders):
                    found[folder, name].append(path)
        return dict(found)

    @cached_property
    def _parents(self) -> set[str]:
        return {folders[-1] for folders in self._folders.values() if folders}

    @cached_property
    def _by_number(self) -> dict[str, str]:
        """Names of digits, by what a spreadsheet leaves of them: 7 of 007."""
        return {
            end[0].lstrip("0") or "0": end[0]
            for end in self._by_ending
            if end[0].isdecimal() and len(end) == 1
        }

    def has_stem(self, name: str) -> bool:
        return (_folded(name),) in self._by_ending

    def names(self, written: str) -> bool:
        """Whether any image has that name, in whatever folder."""
        return (self._key(_split(written)[1]),) in self._by_ending

    def _key(self, name: str) -> str:
        key = _folded(name)
        return key if (key,) in self._by_ending else self._by_number.get(key, key)

    def find(
        self, written: str, beside: Path, split: Split | None, cells: Collection[str], where: str
    ) -> Path:
        """A missing file still gets a path, and is later listed as unreadable.

        Among namesakes it goes by the label file's folder `beside`, and by the row's other cells.
        """
        folders, name = _split(written)
        base = beside if beside.is_relative_to(self.root) else self.root
        for start in (base, self.root):
            if (folders or start != self.root) and (
                exact := start.joinpath(*folders, name)
            ) in self._folders:
                return exact
        is_inside = bool(folders) and self.root.joinpath(*folders).is_dir()
        if is_inside and (exact := self.root.joinpath(*folders, name)).is_file():
            return exact
        ending, found = (*map(_folded, folders), self._key(name)), []
        # A file of the same name in another folder is never taken.
        least = len(folders) if is_inside else int(bool(folders) and ending[-2] in self._parents)
        for count in range(len(folders), least - 1, -1):
            if found := self._by_ending.get(ending := ending[-count - 1 :], []):
                break
        if len(found) > 1:
            found = self._in_named_folder(ending, cells) or found
            fits = {path: self._fit(path, name, len(folders), base, split) for path in found}
            best = max(fits.values())
            found = [path for path, fit in fits.items() if fit == best]
        if len(found) > 1:
            paths = listing(str(path.relative_to(self.root)) for path in found)
            raise InputError(f"{where}: {written!r} could be any of {paths}. Give its folder.")
        return found[0] if found else self.root.joinpath(*folders, name)

    def _in_named_folder(self, ending: Parts, cells: Collection[str]) -> list[Path]:
        """Those with that ending which lie under a folder that one of the cells names."""
        *folders, name = ending
        under = (self._by_ancestor.get((_folded(cell), name), []) for cell in cells)
        fewest = min(filter(None, under), key=len, default=[])
        return [p for p in fewest if not folders or [*self._folders[p][-len(folders) :]] == folders]

    def _fit(
        self, path: Path, name: str, depth: int, base: Path, split: Split | None
    ) -> tuple[bool, ...]:
        above = self._folders[path]
        return (
            not any(map(is_beside_images, above)),
            path.is_relative_to(base),
            split is not None and split in map(split_in, above),
            name in (path.name, path.stem),
            len(above) == depth,
        )


def _split(written: str) -> tuple[list[str], str]:
    *folders, name = written.replace("\\", "/").split("/")
    return [part for part in folders if part not in ("", ".", "..")], name


def _folded(name: str) -> str:
    return class_name(name).casefold()
