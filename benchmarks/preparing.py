"""The rows for what is done once for a data set: packing it, and drawing its episodes."""

import tempfile
from dataclasses import replace
from pathlib import Path

from PIL import Image

from fewsweep.pipeline.data.plan import PackOptions
from fewsweep.pipeline.data.sampling import EpisodeShape

from . import baseline, packer
from .bench import CORES, SPLITS, Bench
from .measuring import WAY, Timing
from .rows import Row, duration, megabytes

_BUSY = 0.9
_FLAT = 1.25
_EPISODES, _EPISODE_SECONDS = 300_000, 5
_CLASS_SIZES = [60] * 130  # about those of CUB's training split


def packing_rows(bench: Bench, name: str) -> list[Row]:
    data, options = bench.data, PackOptions(bench.options.size, SPLITS)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        scratch = Path(folder)
        seconds, _, peak, count = bench.run(
            packer.pack, bench.options.images, scratch / "1", options
        )
        for number, file in enumerate(file for split in data.files.values() for file in split):
            (scratch / "images" / file.parent.name).mkdir(parents=True, exist_ok=True)
            for copy in range(10):
                path = scratch / "images" / file.parent.name / f"{number}-{copy}.jpg"
                # Each a little different, or it would be left out as a copy.
                with Image.open(file) as picture:
                    picture.convert("RGB").rotate(copy).save(path, quality=90)
        long, busy, tenfold, many = bench.run(
            packer.pack, scratch / "images", scratch / "10", options
        )
    assert many == 10 * count
    plain = bench.run(baseline.decode_all, data, tuple(sorted({0, CORES})))
    return [
        Row.compared(f"{name} {count:,} images", Timing(seconds, peak, 0), plain),
        Row(
            f"{name} {many:,} images",
            f"{duration(long)}, cores {busy / CORES:.0%} busy",
            memory=f"{megabytes(tenfold)}, which is {tenfold / peak:.2f}×",
            target=f"{_BUSY:.0%} busy; {_FLAT}× the memory",
            met=busy / CORES >= _BUSY and tenfold / peak <= _FLAT,
        ),
    ]


def episode_rows(bench: Bench, name: str) -> list[Row]:
    shape = EpisodeShape(WAY, 1, 15)
    bench.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        seconds, peak = bench.run(
            packer.write_episodes, Path(folder), _CLASS_SIZES, shape, _EPISODES
        )
    plain = bench.run(
        baseline.sample_episodes, _CLASS_SIZES, shape.images_per_class, bench.options.seconds
    )
    row = Row.compared(name, Timing(seconds / _EPISODES, peak, 0), plain, _EPISODES)
    return [replace(row, target=duration(_EPISODE_SECONDS), met=seconds < _EPISODE_SECONDS)]
