"""Which of a label file's columns could be the class, and which gives the split."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache

from ..csv_tables import plain_heading
from ..names import SPELLINGS, Split, split_named, words
from .tables.base import LABEL_HEADINGS, Table

ONE_HOT = "one-hot"

_LABEL_WORDS = {
    *("label", "labels", "class", "classes", "category", "taxon", "taxa", "diagnosis", "disease"),
    *("kingdom", "phylum", "family", "genus", "species", "subspecies", "scientific"),
    *("breed", "cultivar", "variety", "variant"),
}
# Only as the whole heading: `camera_model` and `mime_type` are no classes.
_LABEL_HEADINGS = {"target", "order", "make", "model", "manufacturer", "type", "kind", "dx"}
_OTHER_WORDS = {
    *("split", "set", "subset", "fold", "train", "training", "test", "url", "link", "licence"),
    *("license", "date", "time", "year", "latitude", "longitude", "lat", "lon", "size", "width"),
    *("height", "box", "bbox", "xmin", "xmax", "ymin", "ymax", "note", "notes", "comment", "md"),
}
_TRUTH = {"true": 1, "false": 0, "": 0}
_MOSTLY = 0.8


def is_headed_as_label(heading: str) -> bool:
    plain = plain_heading(heading).removesuffix("id").removesuffix("name")
    return (
        heading == ONE_HOT
        or plain in _LABEL_HEADINGS
        or bool(_LABEL_WORDS & {plain, *words(heading)})
    )


def rank(heading: str, cells: Sequence[str]) -> tuple[int, ...]:
    """Lower for the likelier of two columns: by heading, and then names before numbers."""
    is_number = all(cell.isdecimal() for cell in cells if cell)
    place = (*LABEL_HEADINGS, plain_heading(heading)).index(plain_heading(heading))
    return place, is_number, not is_headed_as_label(heading)


def could_be_classes(heading: str, cells: Sequence[str]) -> bool:
    """Whether its values repeat as classes do, and are not known to be something else."""
    given = [cell for cell in cells if cell]
    if len(distinct := set(given)) < 2:
        return False
    if is_headed_as_label(heading):
        return True
    return (
        not _OTHER_WORDS.intersection(words(heading))
        and not {cell.lower() for cell in distinct} <= SPELLINGS.keys()
        and len(given) >= _MOSTLY * len(cells)
        and len(distinct) <= len(given) / 2
    )


def divide_alike(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> bool:
    """Whether two columns make the same groups, whatever they call them."""
    return len(set(ours)) == len(set(theirs)) == len(set(zip(ours, theirs, strict=True)))


class Unclear(str):
    """In place of a label: why a row of one-hot columns gives none."""


def label_columns(table: Table) -> dict[str, list[str]]:
    """All but the images', with any one-hot columns as one."""
    columns = {key: cells for key, cells in table.columns.items() if key != table.image_column}
    flags = {
        heading: [_flag(cell) or 0 for cell in cells]
        for heading, cells in columns.items()
        if sum(_flag(cell) is None for cell in cells) <= (1 - _MOSTLY) * len(cells)
    }
    sums = list(map(sum, zip(*flags.values(), strict=True)))

    def singles(spared: str | None) -> int:
        apart = flags[spared] if spared else [0] * len(sums)
        return sum(total - flag == 1 for total, flag in zip(sums, apart, strict=True))

    # One of them may be about something else, such as `is_train`.
    spared = max([None, *flags], key=singles)
    hot = {heading: columns[heading] for heading in flags if heading != spared}
    if sum(any(flags[heading]) for heading in hot) < 2 or singles(spared) < _MOSTLY * len(sums):
        return columns
    labels = [_marked(list(hot), row) for row in zip(*hot.values(), strict=True)]
    return {ONE_HOT: labels} | {key: cells for key, cells in columns.items() if key not in hot}


@lru_cache(1024)
def _flag(cell: str) -> int | None:
    with suppress(ValueError):
        return {0.0: 0, 1.0: 1}.get(float(cell))
    return _TRUTH.get(cell.lower())


def _marked(headings: Sequence[str], row: Sequence[str]) -> str:
    cells = list(zip(headings, row, strict=True))
    for heading, cell in (pair for pair in cells if _flag(pair[1]) is None):
        return Unclear(f"has {cell!r} under {heading!r}, where 0 or 1 belongs")
    marked = [heading for heading, cell in cells if _flag(cell)]
    return (
        Unclear(f"marks several classes: {' and '.join(marked)}") if marked[1:] else "".join(marked)
    )


def row_splits(table: Table) -> list[Split | None] | None:
    """By a column whose words are splits. One headed `split` must be, if it has any such word."""
    filled = {key: cells for key, cells in table.columns.items() if key != table.image_column}
    for heading, cells in sorted(filled.items(), key=lambda c: plain_heading(c[0]) != "split"):
        given = {cell.lower() for cell in cells} - {""}
        if given and given <= SPELLINGS.keys() and not is_headed_as_label(heading):
            return [SPELLINGS.get(cell.lower()) for cell in cells]
    for heading, cells in filled.items():
        is_meant = table.is_declared or "train" in map(str.lower, cells)
        if is_meant and plain_heading(heading) == "split":
            return [split_named(cell, table.where(row)) for row, cell in enumerate(cells)]
    return None
