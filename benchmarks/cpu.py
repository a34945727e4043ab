"""The CPU's table.

Each side runs in a new process. Our training times are the median of three rounds, and the rest are
single runs. Peak memory is that of the process, without the loader's workers.
"""

from dataclasses import replace
from functools import partial

from . import baseline, ours
from .bench import CORES, Bench
from .measuring import SCORED_EPISODES
from .packing import packing_rows
from .predicting import prediction_rows
from .recipes import recipe_rows
from .rows import BenchmarkRow, megabytes, plural
from .sweeps import help_rows, sweep_rows
from .tuning import BLOCKS, ENCODERS, tuning_rows

_TRAINING = {"dn4": 3, "ndpnet": 3, "lrpabn": 3, "protonet": 2}
_SCORING = {"dn4": 5, "ndpnet": 5, "lrpabn": 25, "protonet": 25}
_NEIGHBOURS = ("dn4", "ndpnet")
_MEMORY_SHARE = 0.6


def measure_cpu(bench: Bench) -> None:
    for threads in sorted({1, CORES}):
        for method in _TRAINING:
            for shot in (1, 5) if method in _NEIGHBOURS else (1,):
                name = f"Train {method}, {shot}-shot, {plural(threads, 'thread')}"
                bench.measure(name, partial(_training_rows, bench, name, method, shot, threads))
    for method in ("ndpnet", "lrpabn"):
        name = f"An image of {method}'s searched recipe"
        bench.measure(name, partial(recipe_rows, bench, name, method))
    for method in _SCORING:
        name = f"Score {SCORED_EPISODES} episodes, {method}, {plural(CORES, 'thread')}"
        bench.measure(name, partial(_scoring_rows, bench, name, method))
    for label, encoder in ENCODERS.items():
        name = f"Tune {label}'s last {BLOCKS} blocks, at 224 px, {plural(CORES, 'thread')}"
        bench.measure(name, partial(tuning_rows, bench, name, encoder))
    for name, rows in {
        "Packing": packing_rows,
        "`predict`, 10,000 queries": prediction_rows,
        "A sweep of one-minute trials": sweep_rows,
        "`--help`": help_rows,
    }.items():
        bench.measure(name, partial(rows, bench, name))


def _training_rows(
    bench: Bench, name: str, method: str, shot: int, threads: int
) -> list[BenchmarkRow]:
    job, wanted = bench.job(method, shot, threads), _TRAINING[method]
    fast, plain = bench.run(ours.train, job), bench.run(baseline.train, job)
    met = plain.seconds / fast.seconds >= wanted
    row = replace(BenchmarkRow.compared(name, fast, plain), target=f"{wanted}×", met=met)
    if (method, shot, threads) != ("ndpnet", 5, 1):
        return [row]
    share = fast.growth / plain.growth
    ours_used, plain_used = (f"{megabytes(timing.growth)} MB" for timing in (fast, plain))
    memory = BenchmarkRow("Memory of that step", ours_used, plain_used, f"{share:.0%}", row.memory)
    return [row, replace(memory, target=f"{_MEMORY_SHARE:.0%}", met=share <= _MEMORY_SHARE)]


def _scoring_rows(bench: Bench, name: str, method: str) -> list[BenchmarkRow]:
    job, wanted = bench.job(method, 1, CORES, "val"), _SCORING[method]
    fast, plain = bench.run(ours.score, job), bench.run(baseline.score, job)
    name = f"{name}, {len(job.data.files['val']):,} images"
    row = BenchmarkRow.compared(name, fast, plain, SCORED_EPISODES)
    return [replace(row, target=f"{wanted}×", met=plain.seconds / fast.seconds >= wanted)]
