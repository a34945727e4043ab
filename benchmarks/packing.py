"""The rows for packing."""

import tempfile
from pathlib import Path

from PIL import Image

from fewsweep.pipeline.data.plan import PackOptions

from . import baseline, packer
from .bench import CORES, SPLITS, Bench
from .measuring import Timing
from .rows import BenchmarkRow, duration, megabytes

_BUSY = 0.9
_FLAT = 1.25


def packing_rows(bench: Bench, name: str) -> list[BenchmarkRow]:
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
        BenchmarkRow.compared(f"{name} {count:,} images", Timing(seconds, peak, 0), plain),
        BenchmarkRow(
            f"{name} {many:,} images",
            f"{duration(long)}, cores {busy / CORES:.0%} busy",
            memory=f"{megabytes(tenfold)}, which is {tenfold / peak:.2f}×",
            target=f"{_BUSY:.0%} busy; {_FLAT}× the memory",
            met=busy / CORES >= _BUSY and tenfold / peak <= _FLAT,
        ),
    ]
