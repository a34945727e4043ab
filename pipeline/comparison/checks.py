"""Trying every cell before any trial runs, and estimating its time from a step on this machine."""

import statistics
from collections.abc import Sequence

import torch

from ...models.errors import InputError, is_out_of_gpu_memory
from ...models.method_files import describe_failure
from ...models.network import checked_network
from ...models.pretrained.backbones import release_backbones
from ..data.episodes import require_fit
from ..data.pack import Pack, SplitImages
from ..data.progress import ProgressCallback
from ..search.checks import check_sweep, space_to_resume
from ..search.estimate import SECONDS_BETWEEN_JOBS, SHARE_TRAINED
from ..search.points import default_point, start_points, trial_config
from ..search.resources import ClusterOptions
from ..search.worker import local_device
from ..training.config import TrialConfig, check_episodes
from ..training.earlier_encoder import require_unseen
from ..training.evaluation import final_task
from ..training.process import release_memory
from ..training.timing import Cost, threads, time_trial
from ..workspace import Workspace
from .plan import Plan
from .records import Cell, CellProgress, ComparisonState
from .schedule import Schedule

_UNPRUNED = 2  # the first trials of a search


def require_resumable(workspace: Workspace, plan: Plan, schedule: Schedule) -> None:
    """Refuse if a cell was searched in another way, since it would not compare with new ones."""
    state = schedule.state
    for cell in state.record.cells if plan.spaces else ():
        spec = schedule.search_spec(cell)
        if (sweep := state.sweeps.get(spec.name)) is None or not sweep.trials:
            continue
        if sweep.record.space.code != spec.space.code:
            raise InputError(
                f"The comparison {state.name!r} ran other code for {cell.method}. Restore its "
                "file, or give the method another `name`, which costs only its own cells."
            )
        try:
            space_to_resume(workspace, sweep, spec)
        except InputError as error:
            difference = str(error).partition(" Repeat its space")[0]
            raise InputError(
                f"The comparison {state.name!r} began with other settings, so its cells would not "
                f"compare with new ones. Restore them, or give a new --name. {difference}"
            ) from None


def require_same_protocol(state: ComparisonState) -> None:
    """Refuse new work on a comparison that began under 0.1.0's forms of two protocols."""
    for sweep in state.sweeps.values() if state.remaining else ():
        protocol = sweep.record.space.settings.get("protocol")
        if protocol in ("frn", "bifrn") and not sweep.record.written_by:
            raise InputError(
                f"The comparison {state.name!r} began when protocol={protocol} trained and tested "
                "in another way, so new scores would not compare with its own. Give a new --name."
            )


def check_cells(
    workspace: Workspace,
    plan: Plan,
    schedule: Schedule,
    cluster: ClusterOptions,
    progress: ProgressCallback,
) -> list[list[Cost]]:
    """Try each cell that has work left, pin its encoders, and time two of its settings."""
    state, stage = schedule.state, "Trying the cells"
    costs: list[list[Cost]] = []
    device = local_device(cluster)
    for cell, left in zip(state.record.cells, state.cells, strict=True):
        progress(stage, len(costs), len(state.cells))
        try:
            configs = _check(workspace, plan, schedule, cell, device) if left.remaining else []
            costs.append(
                [_timed(each, plan.packs[cell.pack], workspace, cluster) for each in configs]
            )
        except InputError as error:
            raise InputError(f"For {cell.row} on {cell.pack!r}: {error}") from None
    progress(stage, len(costs), len(costs))
    release_backbones()
    release_memory()
    return costs


def _timed(config: TrialConfig, pack: Pack, workspace: Workspace, cluster: ClusterOptions) -> Cost:
    """Time a trial with a worker's threads. This also first tries a user's head on wider ways."""
    try:
        with threads(cluster.cpus_per_trial or 1):
            return time_trial(config, pack, workspace.cache, local_device(cluster))
    except Exception as error:
        if (code := config.method.method_code) is None or is_out_of_gpu_memory(error):
            raise
        raise InputError(
            f"at train_way={config.recipe.train_way}, {code.file} fails with "
            f"{describe_failure(error, code.file)} If it has one way, set train_way to that."
        ) from None


def _check(
    workspace: Workspace, plan: Plan, schedule: Schedule, cell: Cell, device: torch.device
) -> list[TrialConfig]:
    design, pack = plan.design, plan.packs[cell.pack]
    if choice := cell.choice:
        code, chosen = design.code.get(cell.method), (choice.tuned, choice.untuned)
        configs = [TrialConfig.from_stored(p, code).with_encoders(choice.encoders) for p in chosen]
        for config in configs:
            check_episodes(pack, config, warn=False)
            checked_network(config.method, pack.manifest.size, config.task.usual_way, config.pinned)
    else:
        space = check_sweep(workspace, schedule.search_spec(cell), pack, device).spec.space
        plan.spaces[design.key(cell)] = space
        points = [default_point(space, cell.method), *(point for _, point in start_points(space))]
        configs = [trial_config(space, cell.method, point) for point in points[:2]]
    for name in design.tested_on(cell):
        _require_testable(configs[0], name, plan.packs[name])
    return configs


def _require_testable(config: TrialConfig, name: str, pack: Pack) -> None:
    if not pack.manifest.splits["test"].classes:
        raise InputError(f"The pack {name!r} has no test classes. Pack it with other --splits.")
    SplitImages(pack, "test")  # which checks the shards, and shows no model an image
    require_unseen(config.recipe, pack, "test")
    shape, _ = final_task(config.task, config.recipe.protocol, pack)
    require_fit(pack, "test", shape)
    config.method.require_way(shape.way)


def seconds_left(cell: CellProgress, costs: Sequence[Cost], trials: int, pruning: str) -> float:
    """Estimate one worker's time for the rest of a cell, from the costs of a few settings."""
    trial = statistics.fmean(cost.training + cost.tuning for cost in costs)
    reading = statistics.fmean(cost.reading for cost in costs)
    drawn = min(cell.search.share, max(0, trials - _UNPRUNED))
    searching = cell.search.share - drawn * (1 - SHARE_TRAINED[pruning])
    trained = searching + cell.final_runs.share
    return trained * trial + cell.readings * reading + cell.remaining * SECONDS_BETWEEN_JOBS
