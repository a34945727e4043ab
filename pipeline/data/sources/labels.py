"""Images beside a CSV of `filename,label`, or beside `train.csv`, `val.csv` and `test.csv`."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from ....models.errors import InputError, listing
from ..csv_tables import NotSuchSheet, SheetRow, read_sheet
from ..names import SPELLINGS, Split, class_name, folded, split_named
from .base import Dataset, LabelledImage
from .folders import has_images, image_files, subfolders, visible

log = logging.getLogger(__name__)

SHEETS = (".csv", ".tsv")

_COLUMNS = {
    "filename": ("filename", "file", "filepath", "path", "image", "imagename", "imagepath"),
    "label": ("label", "class", "classname", "category", "species"),
}
_SPLIT = {"split": ("split",), "set": ("set", "subset")}


def read_labelled(root: Path) -> Dataset | None:
    """Read `root` by its label files. None if it has none that names an image there."""
    sheets, faults = _read_sheets(root)
    if not sheets and not faults:
        return None
    index, holders = _Index(root), list(filter(has_images, subfolders(root)))
    if len(holders) > 1:  # perhaps class folders, beside a sheet that is about something else
        for path in [path for path, rows in sheets.items() if not any(map(index.matches, rows))]:
            faults[path] = NotSuchSheet(f"{path} names no image that is there.")
            del sheets[path]
    parts = {path: rows for path, rows in sheets.items() if _split_of(path)}
    is_flat = len(holders) < 2 and not any(has_images(s) for h in holders for s in subfolders(h))
    for path, fault in faults.items():
        # An unusable sheet is an error if the classes, or a whole split, depend on it.
        if (not sheets and is_flat and has_images(root)) or (len(parts) > 1 and _split_of(path)):
            raise fault
        log.warning("Not read as labels: %s", fault)
    if not sheets:
        return None
    if len(sheets) > 1 and len(parts) < 2:
        raise InputError(
            f"{root} has several label files: {listing(path.name for path in sheets)}. Give the "
            "one to use in place of the folder."
        )
    source = _source(root, parts if len(parts) > 1 else sheets, index)
    labelled = {image.path.relative_to(root).parts[0] for image in source.images}
    if len(missed := [folder.name for folder in holders if folder.name not in labelled]) > 1:
        raise InputError(
            f"The {source.layout} name no image in {listing(missed)}. To pack only the images that "
            f"they name, give the file in place of {root}. To go by the folders, move it away."
        )
    return source


def _read_sheets(root: Path) -> tuple[dict[Path, list[SheetRow]], dict[Path, NotSuchSheet]]:
    sheets, faults = {}, {}
    lists = [folder for folder in subfolders(root) if folder.name.lower() in ("split", "splits")]
    for path in (path for folder in (root, *lists) for path in visible(folder)):
        if path.suffix.lower() in SHEETS and path.is_file():
            try:
                sheets[path] = read_sheet(path, _COLUMNS, _SPLIT)
            except NotSuchSheet as fault:
                faults[path] = fault
    return sheets, faults


def read_label_file(path: Path) -> Dataset:
    return _source(path.parent, {path: read_sheet(path, _COLUMNS, _SPLIT)}, _Index(path.parent))


def _split_of(path: Path) -> Split | None:
    """The split that a file's name gives, as in `val.csv` or `birds_val.csv`."""
    named = {SPELLINGS.get(word) for word in re.findall("[a-z]+", path.stem.lower())} - {None}
    return named.pop() if len(named) == 1 else None


def _source(root: Path, sheets: dict[Path, list[SheetRow]], index: "_Index") -> Dataset:
    images: dict[LabelledImage, None] = {}
    classes: dict[Split, set[str]] = defaultdict(set)
    spellings: dict[str, str] = {}
    for path, rows in sheets.items():
        # A column called "set" may be about something else.
        has_sets = all(row.cells.get("set", "").lower() in SPELLINGS for row in rows)
        column = "set" if has_sets else "split"
        for row in rows:
            label = row.cells["label"]
            if not label or not row.cells["filename"]:
                missing = "filename" if label else "label"
                raise InputError(f"{row.where} has no {missing}. Fill it in, or delete the row.")
            if (first := spellings.setdefault(folded(label), label)) != label:
                raise InputError(
                    f"{row.where}: the labels {first!r} and {label!r} differ only in case or "
                    "spaces. Spell them alike if they are one class, or else rename one."
                )
            split = _split_of(path) if len(sheets) > 1 else None
            if split is None and column in row.cells:
                split = split_named(row.cells[column], row.where)
            images[LabelledImage(index.find(row, split), label)] = None
            if split:
                classes[split].add(label)
    names = ", ".join(path.name for path in sheets)
    if not images:
        raise InputError(f"{root / names} lists no images. Add a row of filename,label for each.")
    is_divided = "train" in classes and len(classes) > 1
    folders = {split: sorted(labels) for split, labels in classes.items() if is_divided}
    return Dataset(root, f"labels in {names}", list(images), folders=folders, parts="label files")


class _Index:
    """The images under a folder, by name. A row cannot name a file outside that folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._named: dict[str, list[Path]] = defaultdict(list)
        self._folders: set[str] = set()
        for path in image_files(root):
            self._folders.add(_folded(path.relative_to(root).parent.name))
            for name in {path.name, path.stem}:
                self._named[_folded(name)].append(path)

    def matches(self, row: SheetRow) -> list[Path]:
        return self._named.get(_folded(_written(row).name), [])

    def find(self, row: SheetRow, split: Split | None) -> Path:
        """The row's file. A missing one still gets a path, and is later listed as unreadable."""
        written = _written(row)
        folders = [part for part in written.parent.parts if part not in ("/", "..")]

        def fit(path: Path) -> tuple[int, ...]:
            above = path.relative_to(self._root).parent.parts
            return (
                _common_ending(above, folders),
                row.cells["label"] in map(class_name, above),
                any(SPELLINGS.get(part.lower(), "") == split for part in above),
                written.name in (path.name, path.stem),
                len(above) == len(folders),
            )

        # Never match a file of the same name in another folder.
        inside = folders and self._root.joinpath(*folders).is_dir()
        if inside and (exact := self._root.joinpath(*folders, written.name)).is_file():
            return exact
        is_known = bool(folders) and _folded(folders[-1]) in self._folders
        least = len(folders) if inside else int(is_known)
        fits = {path: fit(path) for path in self.matches(row) if fit(path)[0] >= least}
        top = max(fits.values(), default=None)
        best = [path for path in fits if fits[path] == top]
        if len(best) > 1:
            raise InputError(
                f"{row.where}: {str(written)!r} could be any of "
                f"{listing(str(path.relative_to(self._root)) for path in best)}. Give its folder."
            )
        return best[0] if best else self._root.joinpath(*folders, written.name)


def _written(row: SheetRow) -> PurePosixPath:
    return PurePosixPath(row.cells["filename"].replace("\\", "/"))


def _folded(name: str) -> str:
    return class_name(name).casefold()


def _common_ending(ours: Iterable[str], theirs: Iterable[str]) -> int:
    pairs = zip(reversed([*ours]), reversed([*theirs]), strict=False)
    return sum(1 for _ in takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs))
