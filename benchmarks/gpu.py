"""The GPU's table: every method checked, the times, and then real training."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from fewsweep.models.registry import METHODS
from fewsweep.models.settings import Value
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, Plan, plan_pack
from fewsweep.pipeline.training.results import episodes_per_second, kept

from . import agreement, baseline, ours
from .arithmetic import operations
from .bench import CORES, Bench
from .isolation import Failed
from .measuring import Job, Timing
from .rows import Row, duration, megabytes

_TIMED = ("ndpnet", "lrpabn")
_EPISODE_SECONDS, _RATIO = 0.003, 10
_TOGETHER = 4
_MODES = {False: "eager", True: "graph"}
_CHECK_THREADS = 2
# Well above the 20% of chance, and well below what either method reaches.
_LEARNED = 0.35


def measure_gpu(bench: Bench, cub: Path, splits: str, episodes: int) -> None:
    # Both first, so that a wrong path costs no time on the GPU.
    plan, pack = plan_pack(cub, PackOptions(bench.options.size, splits)), bench.data.pack
    names = {method: f"Check {method}" for method in METHODS}
    bench.measure_together(
        {name: partial(_check_rows, bench, name, pack, method) for method, name in names.items()},
        at_once=max(1, CORES // _CHECK_THREADS),
    )
    for method in _TIMED:
        name = f"Train {method}, 1-shot"
        bench.measure(name, partial(_training_rows, bench, name, method))
    failed = {row.name for row in bench.rows if row.failed}
    graphs = {m: not failed & {names[m], f"Train {m}, 1-shot, graph"} for m in _TIMED}
    for graph in sorted({False, graphs["ndpnet"]}):
        name = f"{_TOGETHER} trials of ndpnet at once, {_MODES[graph]}"
        bench.measure(name, partial(_together_rows, bench, name, graph))
    for method, graph in graphs.items():
        name = f"Learn {method}, {episodes:,} episodes of {plan.digest[:12]}, {_MODES[graph]}"
        settings: dict[str, Value] = {"method": method, "episodes": episodes, "cuda_graph": graph}
        bench.measure(name, partial(_learning_rows, bench, name, plan, settings))


def _check_rows(bench: Bench, name: str, pack: Path, method: str) -> list[Row]:
    findings = bench.run(agreement.check, pack, method, bench.options.device, _CHECK_THREADS)
    if findings.problems:
        return [Row.failure(name, "; ".join(findings.problems))]
    errors = ", ".join(f"{what} {error:.1g}" for what, error in findings.errors.items())
    return [Row(name, errors, "float32 on the CPU", met=True)]


def _with_graph(job: Job, graph: bool) -> Job:
    return replace(job, settings={"cuda_graph": graph})


def _training_rows(bench: Bench, name: str, method: str) -> list[Row]:
    """One side's failure does not cost the others' times."""
    job, rows = bench.job(method, 1, 1), []

    def attempt(label: str, work: Callable[[Job], Timing], graph: bool) -> Timing | None:
        try:
            return bench.run(work, _with_graph(job, graph))
        except Failed as failure:
            rows.append(Row.failure(f"{name}, {label}", failure.reason))
            return None

    plain = attempt("baseline", baseline.train, False)
    for graph, mode in _MODES.items():
        if fast := attempt(mode, ours.train, graph):
            row = Row(f"{name}, {mode}", duration(fast.seconds))
            if plain:
                met = fast.seconds <= _EPISODE_SECONDS and plain.seconds / fast.seconds >= _RATIO
                row = replace(Row.compared(row.name, fast, plain), met=met)
            limit = f"{fast.seconds * bench.rate(1) / operations(job):.1f}"
            rows.append(
                replace(row, limit=limit, target=f"{duration(_EPISODE_SECONDS)}; {_RATIO}×")
            )
    return rows


def _together_rows(bench: Bench, name: str, graph: bool) -> list[Row]:
    job = _with_graph(bench.job("ndpnet", 1, 1), graph)
    alone, together = bench.run(ours.train, job), bench.run(ours.train_together, job, _TOGETHER)
    row = Row(
        name,
        f"{1 / together.seconds:.3g} episodes/s in all",
        f"{1 / alone.seconds:.3g} alone",
        f"{alone.seconds / together.seconds:.2f}×",
        f"{megabytes(together.peak)} / {megabytes(alone.peak)}",
        target="above 1×",
        met=together.seconds < alone.seconds,
    )
    return [row]


def _learning_rows(bench: Bench, name: str, plan: Plan, settings: dict[str, Value]) -> list[Row]:
    """A run that the deadline cuts short goes on from its last evaluation."""
    pack = write_pack(plan, bench.folder / "cub").folder
    folder = bench.folder / "-".join(map(str, [*settings.values(), plan.digest[:12]]))
    history = bench.run(ours.learn, pack, folder, bench.options.device, settings)
    score, speed = kept(history).score, episodes_per_second(history)
    result = f"validation {score}, at {speed:.3g} episodes/s"
    return [Row(name, result, target=f"above {_LEARNED:.0%}", met=score.accuracy > _LEARNED)]
