"""A gallery's ONNX exports against PyTorch: `python -m benchmarks.exporting GALLERY QUERIES`."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fewsweep
from fewsweep.pipeline.data.sources.folders import image_files

_COLD_STARTS = 5
# A child's `ru_maxrss` starts from its parent's, so the program is asked for its own peak.
_WITH_PEAK = """
import atexit, runpy, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


class Run(NamedTuple):
    answers: list[dict[str, Any]]
    seconds: float
    megabytes: float


def run_export(python: str, folder: Path, files: Sequence[Path]) -> Run:
    began = time.perf_counter()
    command = [python, "-c", _WITH_PEAK, str(folder / "predict.py"), *map(str, files)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds, peak = time.perf_counter() - began, int(done.stderr.split("VmHWM:")[1].split()[0])
    return Run([json.loads(line) for line in done.stdout.splitlines()], seconds, peak * 1024 / 1e6)


def accuracy(answers: list[dict[str, Any]], files: Sequence[Path]) -> float:
    pairs = zip(answers, files, strict=True)
    return statistics.fmean(each["label"] == file.parent.name for each, file in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gallery", type=Path)
    parser.add_argument("queries", type=Path, help="A folder of class folders.")
    parser.add_argument("--every", type=int, default=1, help="Take one in so many queries.")
    parser.add_argument("--python", default=sys.executable, help="The one that runs predict.py.")
    parser.add_argument("--keep", type=Path, help="A folder to keep the exports in.")
    given = parser.parse_args()
    files = sorted(image_files(given.queries))[:: given.every]
    gallery = fewsweep.Gallery.open(given.gallery, device="cpu")
    gallery.predict(files[0])
    began = time.perf_counter()
    expected = [vars(each) for each in gallery.predict_many(files)]
    each_ms = 1000 * (time.perf_counter() - began) / len(files)
    print(f"{len(files):,} queries\n")
    print("| | Accuracy | Same `label` and `known` | A photograph | Cold start | Memory | Disk |")
    print(f"| PyTorch | {accuracy(expected, files):.1%} | | {each_ms:.0f} ms | | | |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name, int8 in (("ONNX", False), ("int8", True)):
            folder = Path(given.keep or scratch, name)
            gallery.export(folder, format="onnx", int8=int8)
            starts = [run_export(given.python, folder, files[:1]) for _ in range(_COLD_STARTS)]
            cold = statistics.median(each.seconds for each in starts)
            whole = run_export(given.python, folder, files)
            same = statistics.fmean(
                (ours["label"], ours["known"]) == (theirs["label"], theirs["known"])
                for ours, theirs in zip(whole.answers, expected, strict=True)
            )
            disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            print(
                f"| {name} | {accuracy(whole.answers, files):.1%} | {same:.1%} | "
                f"{1000 * (whole.seconds - cold) / (len(files) - 1):.0f} ms | {cold:.2f} s | "
                f"{whole.megabytes:.0f} MB | {disk / 1e6:.1f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
