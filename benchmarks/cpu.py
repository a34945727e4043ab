"""The CPU's table."""

from dataclasses import replace
from functools import partial

from . import baseline, ours
from .arithmetic import operations
from .bench import CORES, Bench
from .measuring import SCORED_EPISODES
from .predicting import prediction_rows
from .preparing import episode_rows, packing_rows
from .rows import Row, megabytes, plural
from .sweeps import driver_rows, help_rows, sweep_rows

_TRAINING = {"dn4": 3, "ndpnet": 3, "lrpabn": 3, "protonet": 2}
_SCORING = {"dn4": 5, "ndpnet": 5, "lrpabn": 25, "protonet": 25}
_NEIGHBOURS = ("dn4", "ndpnet")
_NEAR_LIMIT = 1.35
_MEMORY_SHARE = 0.6
_LOADING = 10


def measure_cpu(bench: Bench) -> None:
    for threads in sorted({1, CORES}):
        for method in _TRAINING:
            for shot in (1, 5) if method in _NEIGHBOURS else (1,):
                name = f"Train {method}, {shot}-shot, {plural(threads, 'thread')}"
                bench.measure(name, partial(_training_rows, bench, name, method, shot, threads))
    for method in _SCORING:
        name = f"Score {SCORED_EPISODES} episodes, {method}, {plural(CORES, 'thread')}"
        bench.measure(name, partial(_scoring_rows, bench, name, method))
    for name, rows in {
        "An augmented episode, 1 thread": _loading_rows,
        "Packing": packing_rows,
        "Writing 300,000 episodes": episode_rows,
        "`predict`, 10,000 queries": prediction_rows,
        "A sweep of one-minute trials": sweep_rows,
        "The driver and `status`": driver_rows,
        "`--help`": help_rows,
    }.items():
        bench.measure(name, partial(rows, bench, name))


def _training_rows(bench: Bench, name: str, method: str, shot: int, threads: int) -> list[Row]:
    job, wanted = bench.job(method, shot, threads), _TRAINING[method]
    fast, plain = bench.run(ours.train, job), bench.run(baseline.train, job)
    distance = fast.seconds * bench.rate(threads) / operations(job)
    target, met = f"{wanted}×", plain.seconds / fast.seconds >= wanted
    if threads == 1 and method in _NEIGHBOURS:
        target, met = f"{target}; {_NEAR_LIMIT} × limit", met and distance <= _NEAR_LIMIT
    row = replace(Row.compared(name, fast, plain), limit=f"{distance:.2f}", target=target, met=met)
    if (method, shot, threads) != ("ndpnet", 5, 1):
        return [row]
    share = fast.growth / plain.growth
    ours_used, plain_used = (f"{megabytes(timing.growth)} MB" for timing in (fast, plain))
    memory = Row("Memory of that step", ours_used, plain_used, f"{share:.0%}", row.memory)
    return [row, replace(memory, target=f"{_MEMORY_SHARE:.0%}", met=share <= _MEMORY_SHARE)]


def _scoring_rows(bench: Bench, name: str, method: str) -> list[Row]:
    job, wanted = bench.job(method, 1, CORES, "val"), _SCORING[method]
    fast, plain = bench.run(ours.score, job), bench.run(baseline.score, job)
    distance = fast.seconds * bench.rate(CORES) / operations(job)
    name = f"{name}, {len(job.data.files['val']):,} images"
    row, met = (
        Row.compared(name, fast, plain, SCORED_EPISODES),
        plain.seconds / fast.seconds >= wanted,
    )
    return [replace(row, limit=f"{distance:.2f}", target=f"{wanted}×", met=met)]


def _loading_rows(bench: Bench, name: str) -> list[Row]:
    """The work of one core on each side, so no workers."""
    job = replace(bench.job("dn4", 1, 1), workers=(0,))
    fast, plain = bench.run(ours.load, job), bench.run(baseline.load, job)
    met = plain.seconds / fast.seconds >= _LOADING
    return [replace(Row.compared(name, fast, plain), target=f"{_LOADING}×", met=met)]
