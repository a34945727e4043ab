"""Parquet, with the names that Hugging Face keeps for a column of class ids."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...csv_tables import NotSuchSheet
from ..index import ImageIndex
from .base import Table, from_records


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """It is read a page at a time."""
    try:
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the disk is at fault, and not the file
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise NotSuchSheet(f"{path} is damaged or cut short ({cause}). Copy it again.") from None


def holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def read_parquet(path: Path, index: ImageIndex) -> Table:
    with open_parquet(path) as file:
        schema = file.schema_arrow
        # Without images' bytes, or lists such as embeddings.
        wanted = [
            f"{each.name}.path" if holds_bytes(each.type) else each.name
            for each in schema
            if not pa.types.is_nested(each.type) or pa.types.is_struct(each.type)
        ]
        records = file.read(wanted).to_pylist()
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    for column, feature in (features.get("features") or {}).items():
        if isinstance(feature, dict) and (names := dict(enumerate(feature.get("names") or ()))):
            for record in records:  # -1 stands for no label, as in a hidden test set
                record[column] = names.get(record.get(column))
    return from_records(path, records, index)
