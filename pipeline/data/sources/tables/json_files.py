"""JSON and JSON Lines: records, COCO's annotations, and lists of files or classes."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .....models.images import Box
from ...csv_tables import NotSuchSheet
from ...names import split_in
from ..index import ImageIndex
from .base import Table, from_records

Record = dict[str, Any]


def read_json(path: Path, index: ImageIndex) -> Table:
    try:
        document = _load(path.read_bytes())
        if isinstance(document, dict) and str(document.get("format")).startswith("fewsweep"):
            return Table(path, {})
        if isinstance(document, dict) and {"images", "annotations", "categories"} <= {*document}:
            return _coco(path, document, index)
        return from_records(path, _records(document, index), index)
    except (ValueError, RecursionError) as error:
        raise NotSuchSheet(f"{path} is not valid JSON: {error}.") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise NotSuchSheet(f"{path} lacks an entry that it refers to: {error}.") from None


def _load(data: bytes) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    records = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}, on line {number}") from None
    return records


def _coco(path: Path, document: Record, index: ImageIndex) -> Table:
    """A row for each image and category, with its largest box."""
    files = {each.get("id", each.get("image_id")): each["file_name"] for each in document["images"]}
    categories = {}
    for each in document["categories"]:
        key = each.get("id", each.get("category_id"))
        categories[key] = {"name": each.get("scientificName", key)} | each
    boxes: dict[tuple[Any, Any], Box | None] = {}
    for each in sorted(document["annotations"], key=_area):
        left, top, width, height = map(float, each.get("bbox") or (0, 0, 0, 0))
        box = (left, top, left + width, top + height) if _area(each) else None
        boxes[each["image_id"], each["category_id"]] = box
    repeats = Counter(categories[key]["name"] for key in {key for _, key in boxes})

    def record(image: Any, key: Any) -> Record:
        fields = {k: value for k, value in categories[key].items() if k not in ("id", "name")}
        name = categories[key]["name"]
        label = f"{name} ({key})" if repeats[name] > 1 else name
        return {"file_name": files[image], **fields, "label": label}

    table = from_records(path, (record(*pair) for pair in boxes), index)
    table.boxes = list(boxes.values())
    return table


def _area(annotation: Record) -> float:
    _, _, width, height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    return width * height


def _records(value: Any, index: ImageIndex) -> Iterator[Record]:
    if isinstance(value, list):
        for item in value:
            cells = item if isinstance(item, list) else [item]
            yield (
                item
                if isinstance(item, dict)
                else {f"column {n}": c for n, c in enumerate(cells, 1)}
            )
    elif isinstance(value, dict) and value:
        yield from _mapping_records(value, index)


def _mapping_records(mapping: Record, index: ImageIndex) -> Iterator[Record]:
    nested = {key: value for key, value in mapping.items() if isinstance(value, list | dict)}
    lists = {key: value for key, value in nested.items() if isinstance(value, list) and value}
    parts = {key: split for key in nested if (split := split_in(key))}

    def are_files(names: Any) -> bool:
        return any(isinstance(name, str) and index.names(name) for name in names)

    if {"image_names", "image_labels"} <= lists.keys():  # as CloserLookFewShot writes them
        names = mapping.get("label_names")
        for file, label in zip(mapping["image_names"], mapping["image_labels"], strict=True):
            yield {"file": file, "label": names[label] if names else label}
    elif len(set(parts.values())) > 1 and not are_files(parts):
        for key, split in parts.items():
            yield from (record | {"split": split} for record in _records(nested[key], index))
    elif sum(map(are_files, lists.values())) > max(1, len(mapping) / 2):
        yield from ({"file": file, "label": key} for key, files in lists.items() for file in files)
    elif 2 * sum(map(index.names, mapping)) > len(mapping):
        for file, entry in mapping.items():
            yield {"file": file} | (entry if isinstance(entry, dict) else {"label": entry})
    elif "classes" in lists and isinstance(mapping.get("labels"), dict):
        names = dict(enumerate(lists["classes"]))  # as FiftyOne writes them
        yield from ({"file": f, "label": names.get(n, n)} for f, n in mapping["labels"].items())
    elif not nested:
        yield mapping  # JSON Lines, of one line
    else:
        columns = {k: v if isinstance(v, list) else [*v.values()] for k, v in nested.items()}
        key = max(reversed(columns), key=lambda key: len(columns[key]))
        if any(isinstance(item, list | dict) for item in columns[key]) or len(columns) == 1:
            yield from _records(nested[key], index)
        else:
            equal = {k: cells for k, cells in columns.items() if len(cells) == len(columns[key])}
            yield from (
                dict(zip(equal, row, strict=True)) for row in zip(*equal.values(), strict=True)
            )
