"""Applying a CSV of corrections, such as `inspect` writes. The images' files stay as they are."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...models.errors import InputError
from .csv_tables import SheetRow, read_sheet, tidy
from .sources.base import Dataset
from .split_files import match_class

log = logging.getLogger(__name__)

RELABEL, DROP, KEEP = "relabel", "drop", "keep"

_IMAGE = {"image": ("image", "filename", "file", "path")}
_OTHERS = {
    "label": ("label", "class"),
    "suggested": ("suggested", "newlabel"),
    "action": ("action",),
}
_ANY = [heading for headings in _OTHERS.values() for heading in headings]
_ACTIONS = {RELABEL: RELABEL, DROP: DROP, "remove": DROP, "delete": DROP, KEEP: KEEP, "": KEEP}


class Fix(NamedTuple):
    file: Path
    old: str
    new: str | None  # None if it is dropped, and the same as `old` if it is kept


def with_fixes(source: Dataset, path: Path) -> tuple[Dataset, list[Fix]]:
    """Apply a CSV of corrections, and return the corrected data set and the changes made."""
    rows = read_sheet(path, _IMAGE | {"label (or suggested, or action)": _ANY}, _OTHERS)
    images = {tidy(i.path.relative_to(source.root).as_posix()): i for i in source.images}
    classes = source.classes
    fixes: dict[Path, str | None] = {}  # to the new class, or to none
    with_action: set[Path] = set()
    for row in rows:
        name = row.cells["image"]
        # A backslash is part of the name if there is such a file, and otherwise Windows's slash.
        spellings = (name, name.replace("\\", "/"))
        found = (images.get(each) or images.get(each.removeprefix("'")) for each in spellings)
        if (image := next(filter(None, found), None)) is None:
            raise InputError(
                f"{row.where}: {source.root} has no labelled image {name!r}. Give its path from "
                "that folder, or delete the row."
            )
        label = _fixed_label(row, image.label, classes)
        if fixes.setdefault(image.path, label) != label:
            raise InputError(f"{row.where}: {name!r} has another fix above. Keep one.")
        if "action" in row.cells:
            with_action.add(image.path)
    dropped = {file: f"dropped by {path.name}" for file, label in fixes.items() if label is None}
    kept = [image for image in source.images if image.path not in dropped]
    fixed = [replace(image, label=fixes.get(image.path) or image.label) for image in kept]
    moved = sum(now.label != was.label for now, was in zip(fixed, kept, strict=True))
    log.warning("%s relabels %d images, and drops %d.", path.name, moved, len(dropped))
    made = [Fix(i.path, i.label, fixes[i.path]) for i in source.images if i.path in fixes]
    # A plain list of labels decides nothing about the images that it agrees with.
    made = [fix for fix in made if fix.new != fix.old or fix.file in with_action]
    return replace(source, images=fixed, left_out=source.left_out | dropped), made


def _fixed_label(row: SheetRow, label: str, classes: list[str]) -> str | None:
    def named(column: str) -> str:
        name = row.cells[column]  # an apostrophe may guard it from a spreadsheet
        return match_class(name if name in classes else name.removeprefix("'"), classes, row.where)

    cells = row.cells
    if (action := _ACTIONS.get(cells.get("action", RELABEL).lower())) is None:
        raise InputError(
            f"{row.where}: the action is {cells['action']!r}. Use {RELABEL}, {DROP} or {KEEP}."
        )
    column = "suggested" if "suggested" in cells else "label"
    if action == RELABEL and not cells.get(column):
        raise InputError(f"{row.where} has no class under `{column}` to relabel the image with.")
    new = named(column) if action == RELABEL else label
    is_done = action == RELABEL and new == label  # as when its file has been moved since
    is_old_label = column == "suggested" or action == KEEP
    if is_old_label and cells.get("label") and named("label") != label and not is_done:
        raise InputError(
            f"{row.where} says that the image is labelled {cells['label']!r}, and it is {label!r}. "
            f"To change its class, put that under `suggested`, with the action {RELABEL}."
        )
    return None if action == DROP else new
