"""The GPU's table: every method checked, the times, and then real training.

The targets are for an H100 with 16 cores.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from fewsweep.models.registry import METHODS
from fewsweep.models.settings import Value
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, Plan, plan_pack
from fewsweep.pipeline.training.scores import best_evaluation, episodes_per_second

from . import agreement, baseline, ours
from .bench import CORES, Bench
from .isolation import Failed
from .measuring import Timing, Workload
from .rows import BenchmarkRow, duration, megabytes

_TIMED = ("ndpnet", "lrpabn")
_EPISODE_SECONDS, _RATIO = 0.003, 10
_TOGETHER = 4
_MODES: dict[str, dict[str, Value]] = {"eager": {}, **agreement.FAST_PATHS}
_RECIPE: dict[str, Value] = {
    "encoder": "conv4_fine",
    "optimiser": "muon",
    "schedule": "cosine",
    "class_loss": 1.0,
    "decoupled_decay": 0.5,
}
_OWN_RECIPE: dict[str, dict[str, Value]] = {
    "lrpabn": {"relation_loss": "cross_entropy", "alignment_update": "joint"}
}
_CHECK_THREADS = 2
# Well above the 20% of chance, and well below what either method reaches.
_LEARNED = 0.35


def measure_gpu(bench: Bench, cub: Path, splits: str, episodes: int) -> None:
    # Both first, so that a wrong path costs no time on the GPU.
    plan, pack = plan_pack(cub, PackOptions(bench.options.size, splits)), bench.data.pack
    checks: dict[str, tuple[dict[str, Value], str | None]] = {
        f"Check {method}": ({"method": method}, None) for method in METHODS
    }
    for method in _TIMED:
        recipe = {"method": method} | _RECIPE | _OWN_RECIPE.get(method, {})
        checks[f"Check {method}, searched recipe"] = recipe, None
        for mode in _modes(method)[2:]:  # every method's check has covered the first two
            checks[f"Check {method}, {mode}"] = recipe, mode
    checks["Check ndpnet, fused, k=5"] = {"method": "ndpnet", "k": 5}, "fused"
    bench.measure_together(
        {name: partial(_check_rows, bench, name, pack, *each) for name, each in checks.items()},
        max_concurrent=max(1, CORES // _CHECK_THREADS),
    )
    for method in _TIMED:
        name = f"Train {method}, 1-shot"
        bench.measure(name, partial(_training_rows, bench, name, method))
    sound = {method: _fastest_sound_mode(bench, method) for method in _TIMED}
    for mode in dict.fromkeys(["eager", sound["ndpnet"]]):
        name = f"{_TOGETHER} trials of ndpnet at once, {mode}"
        bench.measure(name, partial(_together_rows, bench, name, mode))
    for method, mode in sound.items():
        name = f"Learn {method}, {episodes:,} episodes of {plan.digest[:12]}, {mode}"
        settings: dict[str, Value] = {"method": method, "episodes": episodes, **_MODES[mode]}
        bench.measure(name, partial(_learning_rows, bench, name, plan, settings))


def _modes(method: str) -> list[str]:
    return [mode for mode in _MODES if mode != "fused" or "k" in METHODS[method].model_fields]


def _fastest_sound_mode(bench: Bench, method: str) -> str:
    if bench.options.device != "cuda":
        return "eager"
    failed = {row.name for row in bench.rows if row.failed and method in row.name}
    if not failed:
        return "all"
    graph = f"Check {method}", f"Check {method}, searched recipe", f"Train {method}, 1-shot, graph"
    return "eager" if failed.intersection(graph) else "graph"


def _check_rows(
    bench: Bench, name: str, pack: Path, settings: dict[str, Value], path: str | None
) -> list[BenchmarkRow]:
    device = bench.options.device
    if path and device != "cuda":
        return [BenchmarkRow(name, "needs a GPU")]
    findings = bench.run(agreement.check, pack, settings, device, _CHECK_THREADS, path)
    if findings.problems:
        return [BenchmarkRow.failure(name, "; ".join(findings.problems))]
    errors = ", ".join(f"{what} {error:.1g}" for what, error in findings.errors.items())
    return [BenchmarkRow(name, errors, "eager" if path else "float32 on the CPU", met=True)]


def _training_rows(bench: Bench, name: str, method: str) -> list[BenchmarkRow]:
    """One side's failure does not cost the others' times."""
    job, rows = bench.job(method, 1, 1), []

    def attempt(label: str, work: Callable[[Workload], Timing], mode: str) -> Timing | None:
        try:
            return bench.run(work, replace(job, settings=_MODES[mode]))
        except Failed as failure:
            rows.append(BenchmarkRow.failure(f"{name}, {label}", failure.reason))
            return None

    plain = attempt("baseline", baseline.train, "eager")
    for mode in _modes(method):
        if _MODES[mode] and bench.options.device != "cuda":
            rows.append(BenchmarkRow(f"{name}, {mode}", "needs a GPU"))
        elif fast := attempt(mode, ours.train, mode):
            row = BenchmarkRow(f"{name}, {mode}", duration(fast.seconds))
            if plain:
                met = fast.seconds <= _EPISODE_SECONDS and plain.seconds / fast.seconds >= _RATIO
                row = replace(BenchmarkRow.compared(row.name, fast, plain), met=met)
            rows.append(replace(row, target=f"{duration(_EPISODE_SECONDS)}; {_RATIO}×"))
    return rows


def _together_rows(bench: Bench, name: str, mode: str) -> list[BenchmarkRow]:
    job = replace(bench.job("ndpnet", 1, 1), settings=_MODES[mode])
    alone, together = bench.run(ours.train, job), bench.run(ours.train_together, job, _TOGETHER)
    row = BenchmarkRow(
        name,
        f"{1 / together.seconds:.3g} episodes/s in all",
        f"{1 / alone.seconds:.3g} alone",
        f"{alone.seconds / together.seconds:.2f}×",
        f"{megabytes(together.peak)} / {megabytes(alone.peak)}",
        target="above 1×",
        met=together.seconds < alone.seconds,
    )
    return [row]


def _learning_rows(
    bench: Bench, name: str, plan: Plan, settings: dict[str, Value]
) -> list[BenchmarkRow]:
    pack = write_pack(plan, bench.folder / "cub").folder
    folder = bench.folder / "-".join(map(str, [*settings.values(), plan.digest[:12]]))
    history = bench.run(ours.learn, pack, folder, bench.options.device, settings)
    score, speed = best_evaluation(history).score, episodes_per_second(history)
    result = f"validation {score}, at {speed:.3g} episodes/s"
    return [
        BenchmarkRow(name, result, target=f"above {_LEARNED:.0%}", met=score.accuracy > _LEARNED)
    ]
