"""Arrow IPC files of one uncompressed record batch, read by memory map."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...models.errors import Damaged, InputError, Replaced
from ...models.files import unchanged_sha256, write_whole
from .manifest import Shard, read_manifest


def rows_column(rows: NDArray[Any]) -> pa.Array:
    """Turn an array's first axis into a column of fixed-size lists."""
    return pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), rows[0].size)


def column_rows(batch: pa.RecordBatch, name: str) -> NDArray[np.generic]:
    """View a column of fixed-size lists as [rows, values], without a copy."""
    return batch.column(name).flatten().to_numpy().reshape(batch.num_rows, -1)


def shard_bytes(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def write_shard(path: Path, batch: pa.RecordBatch) -> Shard:
    data = shard_bytes(batch)
    write_whole({path: data})
    return Shard(file=path.name, sha256=hashlib.sha256(data).hexdigest())


def map_shard(path: Path) -> pa.RecordBatch:
    return pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)


def is_intact(folder: Path, shard: Shard) -> bool:
    path = folder / shard.file
    return path.is_file() and unchanged_sha256(path) == shard.sha256


def open_shard(folder: Path, shard: Shard) -> pa.RecordBatch:
    """Map a shard, and check it before and after, since a new pack may take the folder."""
    with suppress(FileNotFoundError):
        if is_intact(folder, shard):
            batch = map_shard(folder / shard.file)
            if is_intact(folder, shard):
                return batch
    if _is_of_another_pack(folder, shard):
        raise Replaced(
            f"{folder} was packed again, with other images or options, while it was in use. Pack "
            "it as it was before, and run the same command again."
        )
    raise Damaged(f"{folder / shard.file} is missing or damaged. Run `fewsweep pack` again.")


def _is_of_another_pack(folder: Path, shard: Shard) -> bool:
    with suppress(InputError):
        return shard not in read_manifest(folder).shards
    return False
