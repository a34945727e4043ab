"""`python -m benchmarks cpu IMAGES` and `python -m benchmarks gpu IMAGES CUB`."""

import argparse
import math
import os
import re
import sys
import tempfile
from pathlib import Path

from fewsweep.models.errors import InputError
from fewsweep.pipeline.environment import TORCH_SETTINGS

from .isolation import Stopped

# These would change what is measured, or send a benchmark's runs to the user's own server.
_UNSET = (
    *("MALLOC_", "GLIBC_TUNABLES", "THP_MEM_ALLOC_ENABLE"),
    *("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS"),
)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.IGNORECASE)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks")
    tables = parser.add_subparsers(dest="table", required=True)
    for name, seconds, purpose in (
        ("cpu", 4, "Time training, scoring, packing and sweeps on this machine's cores."),
        ("gpu", 2, "Check every method against the CPU, time training, and train on CUB."),
    ):
        defaults = argparse.ArgumentDefaultsHelpFormatter
        add = tables.add_parser(name, help=purpose, formatter_class=defaults).add_argument
        add("images", type=Path, help="ten or more classes of 16 or more full-size photographs")
        add("--only", type=pattern, default="", help="a regular expression for rows' names")
        add("--size", type=int, default=84, help="the side of an image")
        add("--seconds", type=float, default=seconds, help="the least length of a timed round")
        if name == "gpu":
            add("cub", type=Path, help="CUB-200-2011, of any image size")
            add("--splits", default="cub-dn4", help="for the images that it trains on")
            add("--episodes", type=int, default=8000, help="of each training run")
            add("--minutes", type=float, default=20, help="after which it stops")
            add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is a rehearsal")
    return parser


def main(scratch: Path) -> int:
    """Exits with 1 if a row failed or time ran out. A missed target is only marked."""
    given = _parser().parse_args()
    for name in [name for name in os.environ if name.startswith(_UNSET)]:
        del os.environ[name]
    os.environ |= TORCH_SETTINGS  # as every command has them
    import torch

    from .bench import Bench, Options
    from .rows import markdown

    on_gpu = given.table == "gpu"
    device = given.device if on_gpu else "cpu"
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU. `--device cpu` rehearses the command without one.")
    options = Options(given.images.resolve(), device, given.size, given.seconds)
    minutes = given.minutes if on_gpu else math.inf
    bench, finished = Bench(options, scratch, given.only, minutes), True
    try:
        if on_gpu:
            from .gpu import measure_gpu

            measure_gpu(bench, given.cub.resolve(), given.splits, given.episodes)
        else:
            from .cpu import measure_cpu

            measure_cpu(bench)
    except (Stopped, KeyboardInterrupt):
        print("Stopped. `--only` measures the rows that are missing.", file=sys.stderr)
        finished = False
    if finished and not bench.rows:
        raise InputError(f"No row's name has {given.only.pattern!r} in it.")
    print(f"{bench.describe()}\n\n{markdown(bench.rows)}")
    return int(not finished or any(row.failed for row in bench.rows))


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as folder:
            sys.exit(main(Path(folder)))
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
