"""Parquet files: their labels, and the images that Hugging Face's data sets carry in them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....models.errors import InputError
from ..progress import ProgressCallback
from .folders import image_files

_BATCH = 32  # images in memory at once


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    """Open a file, which is then read a page at a time."""
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the disk is at fault, and not the file
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path} is damaged or cut short ({cause}). Copy it again.") from None


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def read_records(path: Path) -> list[dict[str, Any]]:
    """Read the rows, with the names that Hugging Face keeps for a column of class ids."""
    with _open(path) as file:
        schema = file.schema_arrow
        # Without images' bytes, or lists such as embeddings.
        wanted = [
            f"{each.name}.path" if _holds_bytes(each.type) else each.name
            for each in schema
            if not pa.types.is_nested(each.type) or pa.types.is_struct(each.type)
        ]
        records = file.read(wanted).to_pylist()
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    for column, feature in (features.get("features") or {}).items():
        if isinstance(feature, dict) and (names := dict(enumerate(feature.get("names") or ()))):
            for record in records:  # -1 stands for no label, as in a hidden test set
                record[column] = names.get(record.get(column))
    return records


def _image_column(path: Path) -> tuple[str | None, int]:
    """Give the column that holds images, if any does, and the number of rows."""
    with _open(path) as file:
        names = [each.name for each in file.schema_arrow if _holds_bytes(each.type)]
        names.sort(key=lambda name: name.lower() not in ("image", "img"))
        first = next(file.iter_batches(1, columns=names[:1]), None) if names else None
        has_bytes = first is not None and any(_contents(first.column(0)))
        return names[0] if has_bytes else None, file.metadata.num_rows


def carriers(source: Path, paths: list[Path]) -> dict[Path, tuple[str, int]]:
    """Find the files that hold images, unless the folder has most of those as files already."""
    found: dict[Path, tuple[str, int]] = {}
    damage = None
    for path in paths:
        try:
            column, rows = _image_column(path)
            found |= {path: (column, rows)} if column else {}
        except InputError as error:
            damage = error
    half = sum(rows for _, rows in found.values()) // 2
    if source.is_dir() and any(islice(image_files(source), half, None)):
        return {}
    if damage:
        raise damage
    return found


def write_images(
    found: dict[Path, tuple[str, int]], root: Path, target: Path, progress: ProgressCallback
) -> None:
    """Write out the images, and copy each file to `target` with their names in place of them."""
    done, total = 0, sum(rows for _, rows in found.values())
    for path, (column, _) in found.items():
        copy, names = target / path.relative_to(root), list[str]()
        stem = "-".join(path.relative_to(root).with_suffix("").parts)
        with _open(path) as file:
            for batch in file.iter_batches(_BATCH, columns=[column], use_threads=False):
                for data in _contents(batch.column(0)):
                    suffix = ".jpg" if data.startswith(b"\xff\xd8") else ".png"  # read by contents
                    names.append(f"{stem}-row{len(names)}{suffix}")
                    (target / names[-1]).write_bytes(data)
                progress("Unpacking", done + len(names), total)
            schema = file.schema_arrow
            rest = file.read([each.name for each in schema if _may_be_a_label(each.type)])
        copy.parent.mkdir(parents=True, exist_ok=True)
        columns = {column: names} | {name: rest[name] for name in rest.column_names}
        pq.write_table(pa.table(columns, metadata=schema.metadata), copy)
        done += len(names)


def _may_be_a_label(kind: pa.DataType) -> bool:
    return not _holds_bytes(kind) and not pa.types.is_nested(kind)


def _contents(images: pa.Array) -> Iterator[bytes]:
    for image in images.to_pylist():
        yield (image["bytes"] if isinstance(image, dict) else image) or b""
