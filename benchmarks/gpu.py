"""The GPU's table: every method checked, the times, and then real training."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from fewsweep.models.registry import METHODS
from fewsweep.models.settings import Value
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.training.results import episodes_per_second, kept

from . import agreement, baseline, ours
from .arithmetic import operations
from .bench import CORES, Bench
from .isolation import Failed
from .measuring import Job
from .rows import Row, duration, megabytes

_TIMED = ("ndpnet", "lrpabn")
_EPISODE_SECONDS, _RATIO = 0.003, 10
_TOGETHER = 4
_CHECK_THREADS = 2
# Well above the 20% of chance, and well below what either method reaches.
_LEARNED = 0.35


def measure_gpu(bench: Bench, cub: Path, splits: str, episodes: int) -> None:
    names, pack = {method: f"Check {method}" for method in METHODS}, bench.data.pack
    # Only the checks share the machine, since they are not timed.
    with ThreadPoolExecutor(max(1, CORES // _CHECK_THREADS)) as pool:
        check = partial(bench.run, agreement.check, pack)
        checks = {
            method: pool.submit(check, method, bench.options.device, _CHECK_THREADS)
            for method, name in names.items()
            if bench.wants(name)
        }
        for method, name in names.items():
            bench.measure(name, lambda: _check_rows(name, checks[method].result()))  # noqa: B023
    graphs = {}
    for method in _TIMED:
        name = f"Train {method}, 1-shot"
        rows = bench.measure(name, partial(_training_rows, bench, name, method))
        graphs[method] = bool(rows) and not any(row.failed for row in rows)
    name = f"{_TOGETHER} trials of ndpnet at once"
    bench.measure(name, partial(_together_rows, bench, name, graphs["ndpnet"]))
    for method in _TIMED:
        name = f"Learn {method}, {episodes:,} episodes"
        settings: dict[str, Value] = {"method": method, "episodes": episodes}
        settings["cuda_graph"] = graphs[method]
        bench.measure(name, partial(_learning_rows, bench, name, cub, splits, settings))


def _check_rows(name: str, findings: agreement.Findings) -> list[Row]:
    if findings.problems:
        return [Row.failure(name, "; ".join(findings.problems))]
    errors = ", ".join(f"{what} {error:.1g}" for what, error in findings.errors.items())
    return [Row(name, errors, "float32 on the CPU", met=True)]


def _with_graph(job: Job, graph: bool) -> Job:
    return replace(job, settings={"cuda_graph": graph})


def _training_rows(bench: Bench, name: str, method: str) -> list[Row]:
    job, rows = bench.job(method, 1, 1), []
    plain = bench.run(baseline.train, job)
    for graph in (False, True):
        label = f"{name}, {'graph' if graph else 'eager'}"
        try:
            fast = bench.run(ours.train, _with_graph(job, graph))
        except Failed as failure:
            rows.append(Row.failure(label, failure.reason))
            continue
        row = replace(
            Row.compared(label, fast, plain),
            limit=f"{fast.seconds * bench.rate(1) / operations(job):.1f}",
            target=f"{duration(_EPISODE_SECONDS)}; {_RATIO}×",
            met=fast.seconds <= _EPISODE_SECONDS and plain.seconds / fast.seconds >= _RATIO,
        )
        rows.append(row)
    return rows


def _together_rows(bench: Bench, name: str, graphs_work: bool) -> list[Row]:
    rows = []
    for graph in sorted({False, graphs_work}):
        job = _with_graph(bench.job("ndpnet", 1, 1), graph)
        alone, together = bench.run(ours.train, job), bench.run(ours.train_together, job, _TOGETHER)
        row = Row(
            f"{name}, {'graph' if graph else 'eager'}",
            f"{1 / together.seconds:.3g} episodes/s in all",
            f"{1 / alone.seconds:.3g} alone",
            f"{alone.seconds / together.seconds:.2f}×",
            f"{megabytes(together.peak)} / {megabytes(alone.peak)}",
            target="above 1×",
            met=together.seconds < alone.seconds,
        )
        rows.append(row)
    return rows


def _learning_rows(
    bench: Bench, name: str, cub: Path, splits: str, settings: dict[str, Value]
) -> list[Row]:
    """A run that the deadline cuts short goes on from its last evaluation."""
    plan = plan_pack(cub, PackOptions(bench.options.size, splits))
    pack = write_pack(plan, bench.folder / "cub").folder
    folder = bench.folder / f"{settings['method']}-{settings['episodes']}-{settings['cuda_graph']}"
    history = bench.run(ours.learn, pack, folder / plan.digest[:12], bench.options.device, settings)
    score, speed = kept(history).score, episodes_per_second(history)
    result = f"validation {score}, at {speed:.3g} episodes/s"
    return [Row(name, result, target=f"above {_LEARNED:.0%}", met=score.accuracy > _LEARNED)]
