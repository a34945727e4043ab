"""Writing out the images that Parquet files carry, as Hugging Face's data sets do."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .csv_tables import NotSuchSheet
from .progress import ProgressCallback
from .sources.folders import image_files
from .sources.tables.parquet_files import holds_bytes, open_parquet

_BATCH = 32  # images in memory at once


def image_column(path: Path) -> tuple[str | None, int]:
    """The column that holds images, if any does, and the number of rows."""
    with open_parquet(path) as file:
        names = [each.name for each in file.schema_arrow if holds_bytes(each.type)]
        names.sort(key=lambda name: name.lower() not in ("image", "img"))
        first = next(file.iter_batches(1, columns=names[:1]), None) if names else None
        has_bytes = first is not None and any(_contents(first.column(0)))
        return names[0] if has_bytes else None, file.metadata.num_rows


def carriers(source: Path, paths: list[Path]) -> dict[Path, tuple[str, int]]:
    """Those of `paths` that hold images, unless the folder has most of those as files already."""
    found: dict[Path, tuple[str, int]] = {}
    damage = None
    for path in paths:
        try:
            column, rows = image_column(path)
            found |= {path: (column, rows)} if column else {}
        except NotSuchSheet as error:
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
    """Each file is copied to its place in `target`, with its images' names in place of them."""
    done, total = 0, sum(rows for _, rows in found.values())
    for path, (column, _) in found.items():
        copy, names = target / path.relative_to(root), list[str]()
        stem = "-".join(path.relative_to(root).with_suffix("").parts)
        with open_parquet(path) as file:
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
    return not holds_bytes(kind) and not pa.types.is_nested(kind)


def _contents(images: pa.Array) -> Iterator[bytes]:
    for image in images.to_pylist():
        yield (image["bytes"] if isinstance(image, dict) else image) or b""
