"""Finding the image that a label file's row names."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from pathlib import Path
from urllib.parse import unquote

from ....models.errors import InputError, listing
from ..csv_tables import tidy
from ..names import Split, split_in
from .folders import Parts, Tree, holds_no_photographs, is_container, is_picture

_ELSEWHERE = re.compile(
    r"[\\/~]|\.\.|[a-zA-Z]+:[\\/]"
)  # how another machine's path or a URL begins


class ImageIndex:
    """A tree's images by name. A row cannot name a file outside the tree."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @cached_property
    def folders(self) -> dict[Path, Parts]:
        """Each image's folder, in lower case."""
        images = chain(*self.tree.images.values(), filter(is_picture, self.tree.excluded))
        return {path: tuple(map(_key, self.tree.folder_of(path))) for path in images}

    @cached_property
    def _folder_names(self) -> set[str]:
        return set(chain(*set(self.folders.values())))

    @cached_property
    def _named(self) -> dict[tuple[str, str], list[Path]]:
        """The images by any folder above them, or by "", and by name with or without its ending."""
        found = defaultdict(list)
        for path, folders in self.folders.items():
            stem = _key(path.stem)
            # A spreadsheet turns the name 007 into 7.
            short = f"0:{stem.lstrip('0')}" if stem.isdecimal() else stem
            for name in {_key(path.name), stem, short}:
                for folder in {"", *folders}:
                    found[folder, name].append(path)
        return dict(found)

    def _parse(self, written: str) -> tuple[list[str], str, str]:
        """Give a written path's folders, its last part, and that part's key in the index."""
        if "://" in written or "?d=" in written:  # Label Studio writes the path after ?d=
            written = unquote(re.split("[?#]", written.replace("?d=", "/"))[0])
        *folders, name = written.replace("\\", "/").split("/")
        if ("", key := _key(name)) not in self._named and key.removesuffix(".0").isdecimal():
            key = f"0:{key.removesuffix('.0').lstrip('0')}"
        return [part for part in folders if part not in ("", ".", "..")], name, key

    def names(self, written: str) -> bool:
        """Whether any image has that name, in whatever folder."""
        return ("", self._parse(written)[2]) in self._named

    def find_all(
        self,
        rows: Sequence[tuple[str, Split | None, Mapping[str, str]]],
        sheet: Path,
        where: Callable[[int], str],
    ) -> list[Path | None]:
        """Find the image of each row, which is given as its written path, split and other cells.

        A missing image still gets a path, and is later listed as unreadable.
        """
        root = self.tree.root
        base = sheet.parent if sheet.is_relative_to(root) else root
        claimed = {_key(folder) for name, *_ in rows for folder in self._parse(name)[0]}
        ranked = [
            self._fitting(name, split, cells.values(), base, claimed) for name, split, cells in rows
        ]
        # A folder whose images always lose to namesakes, as `test/` or `masks/` may, is not meant.
        losers = {path.parent for best, *others in filter(None, ranked) for _, path in others}
        losers -= {each[0][1].parent for each in ranked if each[1:]}
        found: list[Path | None] = []
        for row, ((name, *_), fitting) in enumerate(zip(rows, ranked, strict=True)):
            if len(tied := [path for fit, path in fitting if fit == fitting[0][0]]) > 1:
                paths = listing(str(path.relative_to(root)) for path in tied)
                raise InputError(
                    f"{where(row)}: {name!r} could be any of {paths}. Give its folder."
                )
            folders, last, _ = self._parse(name)
            if tied and (folders or tied[0].parent not in losers):
                found.append(tied[0])
            else:
                found.append(root.joinpath(*folders, last) if name else None)
        return found

    def _fitting(
        self,
        written: str,
        split: Split | None,
        cells: Collection[str],
        base: Path,
        claimed: Collection[str],
    ) -> list[tuple[tuple[int, ...], Path]]:
        """List the images that a row could mean, with how well each fits, the best first.

        Among namesakes it goes by the row's other `cells`, the label file's own folder `base`, and
        the row's split. `claimed` are the folders that the file's rows spell out.
        """
        folders, name, key = self._parse(written)
        for start in (base, self.tree.root) if folders else ():
            if (exact := start.joinpath(*folders, name)) in self.folders:
                return [((), exact)]
        wanted, is_elsewhere = tuple(map(_key, folders)), bool(_ELSEWHERE.match(written))
        if base != self.tree.root and self.tree.folder_of(base / name) in self.tree.images:
            cells = [base.name]  # a file among images speaks of those
        under = (self._named.get((_key(cell), key)) for cell in cells if cell)
        namesakes = self._named.get((wanted[-1], key)) if wanted else None
        namesakes = namesakes or min(filter(None, under), key=len, default=None)
        fits = {}
        for path in namesakes or self._named.get(("", key), []):
            actual = self.folders[path]
            if (shared := self._shared(wanted, actual, is_elsewhere, claimed)) is not None:
                fits[path] = (
                    shared,
                    not any(map(holds_no_photographs, actual)),
                    path.is_relative_to(base),
                    path.parent == base != self.tree.root,
                    split is not None and split in map(split_in, actual),
                    name in (path.name, path.stem),
                    len(actual) == len(wanted),
                )
        return sorted(((fit, path) for path, fit in fits.items()), key=itemgetter(0), reverse=True)

    def _shared(
        self, wanted: Parts, actual: Parts, is_elsewhere: bool, claimed: Collection[str]
    ) -> int | None:
        """Count the last folders that both paths share, or give None if they are different places.

        So `2024/IMG_9.jpg` is never `2023/IMG_9.jpg`. The folders may differ only if the written
        one is not here, no row names the actual one, and that may be the written one renamed.
        """
        for count, ours in enumerate(reversed(wanted)):
            theirs = actual[-count - 1] if count < len(actual) else None
            if ours != theirs:
                is_renamed = (
                    theirs is None or is_elsewhere or any(map(_is_plain_container, (ours, theirs)))
                )
                is_apart = ours in self._folder_names or theirs in claimed
                return count if is_renamed and not is_apart else None
        return len(wanted)


def _is_plain_container(name: str) -> bool:
    return is_container(name) and not split_in(name)


def _key(name: str) -> str:
    return tidy(name).casefold()
