"""Label files of any format, each as columns of text."""

from pathlib import Path

from ...csv_tables import NotSuchSheet
from ..index import ImageIndex
from .base import Table
from .json_files import read_json
from .text_files import read_text

MAX_BYTES = 1_000_000_000
SHEETS = (".csv", ".tsv")
_JSON = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*SHEETS, ".txt", ".lst", ".list", *_JSON, ".parquet")


def read_table(path: Path, index: ImageIndex) -> Table:
    """It raises `NotSuchSheet` for a file that may not be meant as labels."""
    if (suffix := path.suffix.lower()) == ".parquet":
        from .parquet_files import read_parquet  # slow to import

        return read_parquet(path, index)
    if path.stat().st_size > MAX_BYTES:
        raise NotSuchSheet(f"{path} is over {MAX_BYTES:,} bytes, the limit for a label file.")
    return read_json(path, index) if suffix in _JSON else read_text(path, index)
