"""Images beside a CSV of `filename,label`, or beside `train.csv`, `val.csv` and `test.csv`."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path, PurePosixPath

from ....models.errors import InputError, listing
from ..names import SPELLINGS, Split, class_name, split_named
from ..sheets import NotSuchSheet, Row, read_sheet
from .base import LabelledImage, Source
from .folders import has_images, image_files, is_picture, subfolders, visible

SHEETS = (".csv", ".tsv")

_COLUMNS = {
    "filename": ("filename", "file", "filepath", "path", "image", "imagename", "imagepath"),
    "label": ("label", "class", "classname", "category", "species"),
}
_SPLIT = {"split": ("split",)}


def read_labelled(root: Path) -> Source | None:
    """None unless `root` has label files, of which those that name no image there do not count."""
    sheets: dict[Path, list[Row]] = {}
    faults = []
    for path in visible(root):
        if path.suffix.lower() in SHEETS and path.is_file():
            try:
                sheets[path] = read_sheet(path, _COLUMNS, _SPLIT)
            except NotSuchSheet as fault:
                faults.append((path, fault))
    if not sheets and not faults:
        return None
    index, holders = _Index(root), list(filter(has_images, subfolders(root)))
    if len(holders) > 1:  # perhaps class folders, beside a sheet that is about something else
        sheets = {path: rows for path, rows in sheets.items() if any(map(index.matches, rows))}
    if not sheets:
        is_flat = len(holders) < 2 and not any(
            has_images(s) for h in holders for s in subfolders(h)
        )
        if faults and is_flat and (holders or any(map(is_picture, visible(root)))):
            raise faults[0][1]
        return None
    parts = {path: rows for path, rows in sheets.items() if _split_of(path)}
    if len(parts) > 1:
        # A split's file that is passed over would lose its classes.
        for error in (fault for path, fault in faults if _split_of(path)):
            raise error
        return _source(root, parts, index)
    if len(sheets) > 1:
        raise InputError(
            f"{root} has several label files: {listing(path.name for path in sheets)}. Give the "
            "one to use in place of the folder."
        )
    return _source(root, sheets, index)


def read_label_file(path: Path) -> Source:
    return _source(path.parent, {path: read_sheet(path, _COLUMNS, _SPLIT)}, _Index(path.parent))


def _split_of(path: Path) -> Split | None:
    return SPELLINGS.get(path.stem.strip().lower())


def _source(root: Path, sheets: dict[Path, list[Row]], index: "_Index") -> Source:
    images: dict[LabelledImage, None] = {}
    classes: dict[Split, set[str]] = defaultdict(set)
    spellings: dict[str, str] = {}
    for path, rows in sheets.items():
        for row in rows:
            label = row.cells["label"]
            if not label or not row.cells["filename"]:
                missing = "filename" if label else "label"
                raise InputError(f"{row.where} has no {missing}. Fill it in, or delete the row.")
            if (first := spellings.setdefault(" ".join(label.casefold().split()), label)) != label:
                raise InputError(
                    f"{row.where}: the labels {first!r} and {label!r} differ only in case or "
                    "spaces. Spell them alike if they are one class, or else rename one."
                )
            split = _split_of(path) if len(sheets) > 1 else None
            if split is None and "split" in row.cells:
                split = split_named(row.cells["split"], row.where)
            images[LabelledImage(index.find(row, split), label)] = None
            if split:
                classes[split].add(label)
    names = ", ".join(path.name for path in sheets)
    if not images:
        raise InputError(f"{root / names} lists no images. Add a row of filename,label for each.")
    is_divided = "train" in classes and len(classes) > 1
    folders = {split: sorted(labels) for split, labels in classes.items() if is_divided}
    return Source(root, f"labels in {names}", list(images), folders=folders, parts="label files")


class _Index:
    """The images under a folder, by name. A row can reach no others."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._named: dict[str, list[Path]] = defaultdict(list)
        for path in image_files(root):
            for name in {path.name, path.stem}:
                self._named[_folded(name)].append(path)

    def matches(self, row: Row) -> list[Path]:
        return self._named.get(_folded(_written(row).name), [])

    def find(self, row: Row, split: Split | None) -> Path:
        """One that is not there is still given a path, to be listed with the unreadable ones."""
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

        # Not a namesake in another of the root's folders.
        inside = folders and self._root.joinpath(*folders).is_dir()
        if inside and (exact := self._root.joinpath(*folders, written.name)).is_file():
            return exact
        fits = {p: fit(p) for p in self.matches(row) if not inside or fit(p)[0] == len(folders)}
        top = max(fits.values(), default=None)
        best = [path for path in fits if fits[path] == top]
        if len(best) > 1:
            raise InputError(
                f"{row.where}: {str(written)!r} could be any of "
                f"{listing(str(path.relative_to(self._root)) for path in best)}. Give its folder."
            )
        return best[0] if best else self._root.joinpath(*folders, written.name)


def _written(row: Row) -> PurePosixPath:
    return PurePosixPath(row.cells["filename"].replace("\\", "/"))


def _folded(name: str) -> str:
    return class_name(name).casefold()


def _common_ending(ours: Iterable[str], theirs: Iterable[str]) -> int:
    pairs = zip(reversed([*ours]), reversed([*theirs]), strict=False)
    return sum(1 for _ in takewhile(lambda pair: _folded(pair[0]) == _folded(pair[1]), pairs))
