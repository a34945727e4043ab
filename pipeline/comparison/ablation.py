"""A sweep's winner with each searched key put back to its default, each under several seeds.

Each set of settings is a sweep of its own, so that it resumes. They share the workers.
"""

import hashlib
import json
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from ...models.errors import InputError
from ...models.settings import Value
from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from ..search.checks import check_sweep
from ..search.jobs import Pool
from ..search.launch import open_sweep, run_pool
from ..search.points import runtime_settings, trial_config, with_defaults
from ..search.records import Sweep, SweepSpec, TrialRecord
from ..search.resources import ClusterOptions
from ..search.seeds import seeds_space
from ..search.study import quiet_optuna
from ..search.upgrade import completed_record
from ..search.worker import local_device
from ..training.scores import TestScore
from ..workspace import MAX_SEEDS, SWEEPS, Workspace
from .ranking import gap

Scorer = Callable[[Sweep, TrialRecord], TestScore]


@dataclass(frozen=True)
class AblationRow:
    key: str
    value: Value  # the winner's
    default: Value | None
    accuracy: float | None = None  # with the key put back, as the mean over seeds
    loss: float | None = None  # the winner's accuracy, less this one
    low: float | None = None  # the loss's 95% limits, over seeds and classes. One seed gives none.
    high: float | None = None
    failure: str | None = None  # why it has no score


@dataclass(frozen=True)
class Ablation:
    winner: TrialRecord
    scores: list[TestScore]  # the winner's, under each new seed
    rows: list[AblationRow]  # with the largest loss first
    unchanged: list[str]  # the searched keys that are at their defaults already


def run_ablation(
    workspace: Workspace,
    sweep: Sweep,
    location: str,
    pack: Pack,
    seeds: int,
    cluster: ClusterOptions,
    score: Scorer,
    progress: ProgressCallback,
) -> Ablation:
    """Train the runs that are missing, and compare their scores."""
    if (winner := sweep.best) is None:
        raise InputError(f"The sweep {sweep.name!r} has no complete trial, and so no winner.")
    record = completed_record(workspace, sweep)
    space, point = with_defaults(record.space, record.defaults), sweep.searched(winner)
    # A budget is no part of a method, and a list of pretrained encoders has no default.
    kept = ["images", "episodes", *(["encoder"] if space.is_pretrained else [])]
    point = {key: value for key, value in point.items() if key not in kept}
    drawn = {key: winner.params[key] for key in space.searched(winner.method)}

    def spec_of(params: dict[str, Value]) -> SweepSpec:
        digest = hashlib.sha256(json.dumps([record.id, params], sort_keys=True).encode())
        runs = seeds_space(
            params | runtime_settings(space, winner.method),
            space.code.get(winner.method),
            space.encoders,
        )
        name = f"{sweep.name[:60]}-ablation-{digest.hexdigest()[:8]}"
        spec = SweepSpec(
            name,
            runs,
            location,
            record.pack_digest,
            seeds,
            record.storage,
            MAX_SEEDS,
            grouping=record.grouping,
        )
        return check_sweep(workspace, spec, pack, local_device(cluster)).spec

    specs, rows = {"": spec_of(winner.params)}, []
    for key, value in point.items():
        row = AblationRow(key, value, None)
        try:
            params = trial_config(
                space, winner.method, {k: v for k, v in drawn.items() if k != key}
            ).flat()
            if (row := replace(row, default=params[key])).default == value:
                continue
            specs[key] = spec_of(params)
        except InputError as error:
            row = replace(row, failure=str(error))
        rows.append(row)
    if not rows:
        raise InputError(
            f"Trial {winner.number}, the best of {sweep.name!r}, has the default of every searched "
            "setting, so there is nothing to put back."
        )
    trained = _train(workspace, specs, pack, cluster, progress)
    failures = {key: _failure(runs, seeds) for key, runs in trained.items()}
    if failures[""]:
        raise InputError(f"The winner's own settings fail under a new seed. {failures['']}")
    whole = {key: runs for key, runs in trained.items() if not failures[key]}
    scores = {key: [score(runs, t) for t in runs.trials[:seeds]] for key, runs in whole.items()}
    rows = [
        _compared(row, scores)
        if row.key in scores
        else replace(row, failure=row.failure or failures[row.key])
        for row in rows
    ]
    rows.sort(key=lambda row: (row.loss is None, -(row.loss or 0)))
    unchanged = [key for key in point if all(row.key != key for row in rows)]
    return Ablation(winner, scores[""], rows, unchanged)


def _train(
    workspace: Workspace,
    specs: dict[str, SweepSpec],
    pack: Pack,
    cluster: ClusterOptions,
    progress: ProgressCallback,
) -> dict[str, Sweep]:
    ended: dict[str, int] = {}  # by sweep
    seeds = specs[""].trials

    def observe(sweep: Sweep) -> None:
        ended[sweep.name] = max(0, seeds - sweep.remaining)
        progress("Training the runs", sum(ended.values()), seeds * len(specs))

    with quiet_optuna(), ExitStack() as stack:
        opened = {
            key: stack.enter_context(
                open_sweep(workspace, spec, pack, cluster, observe, no_progress)
            )
            for key, spec in specs.items()
        }
        drivers, keepers = zip(*opened.values(), strict=True)
        if jobs := sum(driver.study.snapshot().remaining for driver in drivers):
            run_pool(Pool(*drivers), cluster, [drivers[0].requirements], jobs, keepers)
    return {key: driver.study.snapshot() for key, (driver, _) in opened.items()}


def _failure(runs: Sweep, seeds: int) -> str | None:
    """Say why a seed has no score. Leaving it out would flatter its settings."""
    if failed := [trial for trial in runs.trials[:seeds] if trial.state == "failed"]:
        reason = str(failed[0].reason).rstrip(".")
        return (
            f"{reason}. To try again, delete {SWEEPS}/{runs.name} in the workspace and any storage."
        )
    is_whole = [trial.state for trial in runs.trials[:seeds]] == ["complete"] * seeds
    return None if is_whole else "Its runs have not ended. Run the same command again."


def _compared(row: AblationRow, scores: dict[str, list[TestScore]]) -> AblationRow:
    by_class = {key: np.array([each.by_class for each in scores[key]]) for key in ("", row.key)}
    winner, accuracy = (mean_accuracy(scores[key]) for key in ("", row.key))
    row = replace(row, accuracy=accuracy, loss=winner - accuracy)
    margin = gap(by_class[""], by_class[row.key]).margin
    if np.isinf(margin):
        return row
    return replace(
        row, low=float(winner - accuracy - margin), high=float(winner - accuracy + margin)
    )


def mean_accuracy(scores: list[TestScore]) -> float:
    return statistics.fmean(each.score.accuracy for each in scores)
