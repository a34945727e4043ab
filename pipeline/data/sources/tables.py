"""Reading a label file of any format, as columns of text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from ....models.errors import InputError
from ..csv_tables import (
    MAX_TITLE_ROWS,
    WORKBOOKS,
    Grid,
    Row,
    plain_heading,
    read_grids,
    read_text,
    require_single,
    tidy,
)
from ..names import GROUP_HEADING, split_in
from .folders import is_container, is_picture
from .index import ImageIndex

Record = dict[str, Any]

SHEETS = (".csv", ".tsv", *WORKBOOKS)
_JSON = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*SHEETS, ".txt", ".lst", ".list", *_JSON, ".parquet")

FILE_HEADINGS = ("filename", "file", "filepath", "path", "image", "imagename", "imagepath")
LABEL_HEADINGS = ("label", "class", "classname", "category", "species")
_ID_HEADINGS = ("id", "imageid", "img", "imgid", "fname", "name", "photo", "photoid")
_IMAGE_HEADINGS = FILE_HEADINGS + _ID_HEADINGS
_SAMPLED_ROWS = 300
_NUMBER = re.compile(r"[-\d.]+")


@dataclass(eq=False)
class Table:
    path: Path
    columns: dict[str, list[str]]  # by heading, or as "column 2" where there is none
    image_column: str  # empty if it names no images
    lines: list[int] | None = None  # of each row, if it is a sheet or a list that someone typed
    worksheet: str = ""

    def where(self, row: int) -> str:
        place = f"line {self.lines[row]}" if self.lines else f"record {row + 1}"
        sheet = f"sheet {self.worksheet!r}, " if self.worksheet else ""
        return f"{self.path}, {sheet}{place}"


def read_tables(path: Path, index: ImageIndex) -> list[Table]:
    """Read a file as one table, or a workbook as one for each worksheet."""
    if (suffix := path.suffix.lower()) == ".parquet":
        from .parquet import read_records  # slow to import

        return [_from_records(path, read_records(path), index)]
    if suffix in _JSON:
        return [_read_json(path, index)]
    grids = list(read_grids(path))
    if suffix not in WORKBOOKS:
        # The right way to divide the lines is the one that leaves a column of images' names.
        grids += _lists(path, index)
        grids = [max(grids, key=lambda grid: _image_place(grid, index)[:3])]
    tables = [_from_grid(path, grid, index) for grid in grids]
    for one, other in combinations((table for table in tables if table.image_column), 2):
        if set(one.columns[one.image_column]) == set(other.columns[other.image_column]):
            raise InputError(
                f"The sheets {one.worksheet!r} and {other.worksheet!r} of {path} list the same "
                "images. Hide or delete the one that does not give their classes."
            )
    return tables


def sample(items: Sequence[Any]) -> Sequence[Any]:
    return items[:: len(items) // _SAMPLED_ROWS + 1]


def _evidence(heading: str, cells: Sequence[str], index: ImageIndex) -> tuple[int, ...]:
    """Score a column as the one that names the images. The score is empty if it cannot be.

    Row numbers and class ids may happen to be the names of files, so they count for least.
    """
    given = [cell for cell in map(tidy, sample(cells)) if cell]
    found = [cell for cell in given if index.names(cell)]
    is_found = 2 * len(found) >= len(given) > 0
    has_endings = 2 * sum(is_picture(Path(cell)) for cell in given) >= len(given) > 0
    if not (is_found or has_endings or plain_heading(heading) in FILE_HEADINGS):
        return ()
    is_headed = plain_heading(heading) in _IMAGE_HEADINGS
    is_worded = not all(map(_NUMBER.fullmatch, found))
    with_folders = sum("/" in cell or "\\" in cell for cell in set(found))
    return is_found, has_endings, is_headed, is_worded, with_folders, len(set(found))


def _image_column(columns: Mapping[str, Sequence[str]], index: ImageIndex) -> str:
    evidence = {heading: _evidence(heading, cells, index) for heading, cells in columns.items()}
    return max(filter(evidence.get, evidence), key=evidence.__getitem__, default="")


def _image_place(grid: Grid, index: ImageIndex) -> tuple[tuple[int, ...], bool, int, int]:
    """Give a grid's evidence of images, whether it is headed, its width, and the images' place.

    The width decides a tie between grids, since a whole line that ends in a path also names a file.
    """
    rows = [row.cells for row in sample(grid.rows)]
    width = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))[0]
    columns = ([cells[place] for cells in rows if place < len(cells)] for place in range(width))
    scores = [_evidence("", cells, index) for cells in columns] or [()]
    is_headed = any(has_usual_headings(row.cells) for row in grid.rows[:MAX_TITLE_ROWS])
    return max(scores), is_headed, width, scores.index(max(scores))


def has_usual_headings(headings: Iterable[str]) -> bool:
    plain = set(map(plain_heading, headings))
    return bool(plain.intersection(FILE_HEADINGS) and plain.intersection(LABEL_HEADINGS))


def is_headed_as_group(heading: str) -> bool:
    return bool(GROUP_HEADING.fullmatch(plain_heading(heading)))


def is_named(heading: str, wanted: str | None) -> bool:
    """Whether the user means this column, by its heading or its number."""
    names = () if wanted is None else (plain_heading(wanted), f"column{wanted.strip()}")
    return plain_heading(heading) in names


def _lists(path: Path, index: ImageIndex) -> list[Grid]:
    """Divide a plain list's lines at their first space, their last, and perhaps at every one."""
    lines = [Row(n, [line]) for n, line in enumerate(read_text(path).split("\n"), 1)]
    lines = [row for row in lines if row.cells[0].strip()]
    ways: list[Callable[[str], list[str]]] = [
        lambda line: line.split(maxsplit=1),
        lambda line: line.rsplit(maxsplit=1),
    ]
    # Every space divides `0001 12 3`, but not `0001 Boeing 737` beside `0002 Arctic Tern`.
    rows = [row.cells[0].split() for row in sample(lines)[1:] if row.cells[0][0] != "#"]
    if len(set(map(len, rows))) == 1:
        columns = list(zip(*rows, strict=True))
        columns.remove(max(columns, key=lambda cells: _evidence("", cells, index)))
        kinds = "".join(
            "n" if all(map(_NUMBER.fullmatch, c)) else "s" if all(map(is_container, c)) else "w"
            for c in columns
        )
        if kinds.count("w") <= 1 and "wn" not in kinds:
            ways.append(str.split)
    return [
        Grid(str(path), [Row(n, [cell.strip('"') for cell in way(line)]) for n, (line,) in lines])
        for way in ways
    ]


def _from_grid(path: Path, grid: Grid, index: ImageIndex) -> Table:
    evidence, is_headed, width, place = _image_place(grid, index)

    def is_image(cell: str) -> bool:
        return index.names(cell) or is_picture(Path(tidy(cell)))

    def is_entry(row: Row) -> bool:
        return place < len(row.cells) and is_image(row.cells[place])

    rows = [row for row in grid.rows if not row.cells[0].startswith("#") or is_entry(row)]
    first = next((row.line for row in rows if is_entry(row)), 1)
    opening = grid.rows[:MAX_TITLE_ROWS]
    titles = [row for row in opening if row.line < first and place < len(row.cells)]
    full = [r for r in titles if sum(map(bool, r.cells)) >= max(width - 1, min(width, 2))]
    headers = (
        [row for row in opening if has_usual_headings(row.cells)][:1]
        or [row for row in titles if plain_heading(row.cells[place]) in _IMAGE_HEADINGS]
        or [row for row in full if not row.cells[0].startswith("#")]
        or [Row(first - 1, [""] * width)]
    )
    header = headers[-1]
    if not (evidence or is_headed):  # it may still be a list of classes, which gives a split
        header = Row(0, [""] * max((len(row.cells) for row in rows), default=0))
    plain = list(map(plain_heading, header.cells))
    require_single(grid, header, [n for n, h in enumerate(plain) if h in LABEL_HEADINGS])
    for line, cells in rows:
        swallowed = (row for cell in cells for row in cell.split("\n")[1:])
        if any(is_image(re.split("[,;\t|]", row)[0]) for row in swallowed):
            raise InputError(f"{grid.where}, line {line} has a quote that is not closed on it.")
    is_list = path.suffix.lower() not in SHEETS  # only a list has comments
    body = list(grid._replace(rows=rows if is_list else grid.rows).under(header))
    columns: dict[str, list[str]] = {}
    for number, heading in enumerate(map(tidy, header.cells)):
        name = heading if heading and heading not in columns else f"column {number + 1}"
        columns[name] = [row.cells[number] for row in body]
    return Table(path, columns, _image_column(columns, index), [n for n, _ in body], grid.worksheet)


def _from_records(path: Path, records: Iterable[Record], index: ImageIndex) -> Table:
    rows = [dict(_flat("", record)) for record in records]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = {heading: [row.get(heading, "") for row in rows] for heading in headings}
    return Table(path, columns, _image_column(columns, index))


def _flat(heading: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield a nested value's cells. A list is a label only if it has one item, or is one-hot."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flat(f"{heading}.{key}" if heading else str(key), inner)
    elif not isinstance(value, list):
        yield heading, "" if value is None or isinstance(value, bytes) else tidy(str(value))
    elif len(value) == 1:
        yield from _flat(heading, value[0])
    elif value.count(1) == 1 and value.count(0) == len(value) - 1:
        yield heading, str(value.index(1))


def _read_json(path: Path, index: ImageIndex) -> Table:
    text, decoder, values, position = read_text(path), json.JSONDecoder(), [], 0
    try:
        while start := re.compile(r"\S").search(text, position):  # JSON Lines has several values
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
        return _from_records(
            path, _records(values[0] if len(values) == 1 else values, index), index
        )
    except json.JSONDecodeError as error:
        line = min(error.lineno, text.rstrip().count("\n") + 1)
        raise InputError(f"{path} is not valid JSON: {error.msg}, on line {line}.") from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} lacks an entry that it refers to: {error}.") from None


def _records(value: Any, index: ImageIndex) -> Iterable[Record]:
    """Turn any of the usual arrangements of JSON into a record for each image."""
    if isinstance(value, list):
        rows = (item if isinstance(item, dict | list) else [item] for item in value)
        return [
            r if isinstance(r, dict) else {f"column {n}": c for n, c in enumerate(r, 1)}
            for r in rows
        ]
    if not isinstance(value, dict):
        return []
    nested = {key: inner for key, inner in value.items() if isinstance(inner, list | dict)}
    lists = {key: inner for key, inner in nested.items() if isinstance(inner, list) and inner}
    parts = {key: split for key in nested if (split := split_in(key))}

    def are_files(names: Any) -> bool:
        return any(isinstance(name, str) and index.names(name) for name in names)

    if {"images", "annotations", "categories"} <= value.keys():
        return _coco(value)
    if {"image_names", "image_labels"} <= lists.keys():  # as CloserLookFewShot writes them
        pairs, names = (
            zip(value["image_names"], value["image_labels"], strict=True),
            value.get("label_names"),
        )
        return [{"file": file, "label": names[label] if names else label} for file, label in pairs]
    if "classes" in lists and isinstance(value.get("labels"), dict):  # as FiftyOne does
        names = dict(enumerate(lists["classes"]))
        return [{"file": file, "label": names.get(n, n)} for file, n in value["labels"].items()]
    if len(set(parts.values())) > 1 and not are_files(parts):
        return [r | {"split": s} for key, s in parts.items() for r in _records(nested[key], index)]
    if sum(map(are_files, lists.values())) > max(1, len(value) / 2):
        return [{"file": file, "label": key} for key, files in lists.items() for file in files]
    if 2 * sum(map(index.names, value)) > len(value):
        return [
            {"file": f} | (e if isinstance(e, dict) else {"label": e}) for f, e in value.items()
        ]
    if not nested:
        return [value]
    columns = {
        k: inner if isinstance(inner, list) else [*inner.values()] for k, inner in nested.items()
    }
    longest = max(reversed(columns), key=lambda key: len(columns[key]))
    if len(columns) == 1 or any(isinstance(item, list | dict) for item in columns[longest]):
        return _records(nested[longest], index)
    equal = {key: cells for key, cells in columns.items() if len(cells) == len(columns[longest])}
    return [dict(zip(equal, row, strict=True)) for row in zip(*equal.values(), strict=True)]


def _coco(document: Record) -> Iterator[Record]:
    """Yield a record for each annotation, with its box and its image's size."""
    images = {each.get("id", each.get("image_id")): each for each in document["images"]}
    categories = {each.get("id", each.get("category_id")): each for each in document["categories"]}
    used = {each["category_id"] for each in document["annotations"]}
    names = {k: categories[k].get("name", categories[k].get("scientificName", k)) for k in used}
    repeats = Counter(names.values())
    for each in document["annotations"]:
        image, key = images[each["image_id"]], each["category_id"]
        record = {k: value for k, value in categories[key].items() if k not in ("id", "name")}
        record |= {k: image.get(k) for k in ("file_name", "width", "height")}
        record |= {k: value for k, value in image.items() if is_headed_as_group(k)}
        record["label"] = f"{names[key]} ({key})" if repeats[names[key]] > 1 else names[key]
        if each.get("bbox"):
            left, top, width, height = map(float, each["bbox"])
            record |= {"xmin": left, "ymin": top, "xmax": left + width, "ymax": top + height}
        yield record
