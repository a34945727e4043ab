"""A frozen encoder's features, computed once for each pack and cached as Arrow shards."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from ...models.files import unchanged_sha256
from ...models.images import Pixels
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ...models.pretrained.frozen import FEATURES_VERSION, GRID
from ..data.names import Split
from ..data.pack import Pack, SplitImages, SplitRows
from ..data.plan import Progress, no_progress
from ..data.shards import column_rows, map_shard, rows_column, write_shard
from ..data.storage import LocalFolder


def network_inputs(
    network: Network,
    preprocessing: Preprocessing,
    pack: Pack,
    split: Split,
    cache: Path,
    progress: Progress = no_progress,
) -> SplitRows:
    """A split's pixels or, if the encoder is frozen, float32 [GRID, GRID, channels] of each."""
    images = SplitImages(pack, split)
    if network.frozen is None:
        return images
    # Late, so that training from nothing needs no more than PyTorch and pyarrow.
    from filelock import FileLock, Timeout

    key = f"{network.frozen.identity.digest[:32]}-{preprocessing.size}px-{preprocessing.view}"
    folder = cache / "features" / f"{key}-v{FEATURES_VERSION}"
    paths = [folder / f"{shard.sha256}.arrow" for shard in pack.manifest.splits[split].shards]
    missing = {
        p: pixels for p, pixels in zip(paths, images.shards, strict=True) if not _is_whole(p)
    }
    done, total = 0, sum(map(len, missing.values()))
    # A node's workers share the work: each first takes the shards that no other is on.
    for patience in (0, -1):
        for path in list(missing):
            with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=patience):
                pixels = missing.pop(path)
                if not _is_whole(path):
                    _write(path, np.concatenate(list(_features(network, preprocessing, pixels))))
                done += len(pixels)
                progress(f"Encoding the {split} images", done, total)
    shards = [column_rows(map_shard(path), "features") for path in paths]
    return SplitRows([rows.reshape(len(rows), GRID, GRID, -1) for rows in shards])


def _features(
    network: Network, preprocessing: Preprocessing, pixels: Pixels
) -> Iterator[NDArray[np.float32]]:
    assert network.frozen
    for batch in torch.tensor(pixels, device=network.device).split(preprocessing.batch_size):
        features = network.frozen.features(preprocessing.evaluation_view(batch))
        yield features.permute(0, 2, 3, 1).cpu().numpy()


def _write(path: Path, features: NDArray[np.float32]) -> None:
    shard = write_shard(path, pa.record_batch({"features": rows_column(features)}))
    LocalFolder(path.parent).write({path.with_suffix(".sha256").name: _seal(path, shard.sha256)})


def _is_whole(path: Path) -> bool:
    """A cached shard is not trusted by its name."""
    with suppress(OSError):
        return path.with_suffix(".sha256").read_bytes() == _seal(path, unchanged_sha256(path))
    return False


def _seal(path: Path, checksum: str) -> bytes:
    return f"{checksum}  {path.parent.name}/{path.name}\n".encode()
