"""The row for `predict`, whose memory must not grow with its queries."""

import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import cycle, islice
from pathlib import Path

from . import ours
from .bench import Bench
from .measuring import WAY
from .memory import resident
from .rows import BenchmarkRow, duration, megabytes

_FEW, _MANY, _FLAT = 1000, 10_000, 1.1


def prediction_rows(bench: Bench, name: str) -> list[BenchmarkRow]:
    files = bench.data.files["val"]
    examples = list({file.parent: file for file in files}.values())[:WAY]
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        scratch = Path(folder)
        bench.run(ours.learn, bench.data.pack, scratch, "cpu", {"episodes": 1, "val_episodes": 2})
        _link(examples, [scratch / "support" / str(n) for n in range(WAY)])
        results = []
        for count in (_FEW, _MANY):
            _link(list(islice(cycle(files), count)), [scratch / str(count)] * count)
            results.append(bench.run(_predict, scratch, count))
    (_, few), (seconds, many) = results
    memory = f"{megabytes(many)}, which is {many / few:.2f}× that of {_FEW:,}"
    target = f"{_FLAT}× the memory"
    return [
        BenchmarkRow(name, duration(seconds), memory=memory, target=target, met=many / few <= _FLAT)
    ]


def _link(files: list[Path], folders: list[Path]) -> None:
    for number, (file, folder) in enumerate(zip(files, folders, strict=True)):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}{file.suffix}").symlink_to(file.resolve())


def _predict(folder: Path, count: int) -> tuple[float, int]:
    """Seconds and peak bytes."""
    from fewsweep.pipeline.cli.app import app

    began, printed = time.perf_counter(), folder / "printed.csv"
    with printed.open("w") as out, redirect_stdout(out):
        words = ["predict", folder, folder / str(count), "--support", folder / "support", "--csv"]
        app(list(map(str, words)), standalone_mode=False)
    result = time.perf_counter() - began, resident()
    if len(printed.read_text().splitlines()) != count + 1:
        sys.exit("Not every query was labelled.")
    return result
