"""Trying every cell before any trial runs, and timing it."""

import torch

from ...models.devices import best_device, cpu_only
from ...models.errors import InputError
from ...models.method_files import describe_failure
from ...models.network import checked_network
from ...models.pretrained.shared_backbone import release_backbones
from ...search_spaces.points import default_point, start_points, trial_config
from ..data.pack import Pack
from ..data.progress import ProgressCallback
from ..search.opening import check_sweep
from ..search.ray_tune.options import ClusterOptions
from ..search.study.spec import space_to_resume
from ..training.config import TrialConfig
from ..training.pack_checks import check_episodes
from ..training.process import release_memory
from ..workspace import Workspace
from .estimate import Cost, measure
from .pack_checks import require_testable
from .plan import Plan
from .records import Cell
from .schedule import Schedule


def require_resumable(plan: Plan, schedule: Schedule) -> None:
    """A cell that was searched in another way would not compare with new ones."""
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
            space_to_resume(sweep, spec)
        except InputError as error:
            difference = str(error).partition(" Repeat its space")[0]
            raise InputError(
                f"The comparison {state.name!r} began with other settings, so its cells would not "
                f"compare with new ones. Restore them, or give a new --name. {difference}"
            ) from None


def check_cells(
    workspace: Workspace,
    plan: Plan,
    schedule: Schedule,
    cluster: ClusterOptions,
    progress: ProgressCallback,
) -> list[list[Cost]]:
    """For each cell that has work left, what two of its settings cost. It pins their encoders."""
    state, stage = schedule.state, "Trying the cells"
    costs: list[list[Cost]] = []
    for cell, left in zip(state.record.cells, state.cells, strict=True):
        progress(stage, len(costs), len(state.cells))
        try:
            configs = _check(workspace, plan, schedule, cell) if left.remaining else []
            costs.append([_timed(each, plan.packs[cell.pack], cluster) for each in configs])
        except InputError as error:
            raise InputError(f"For {cell.method} on {cell.pack!r}: {error}") from None
    progress(stage, len(costs), len(costs))
    release_backbones()
    release_memory()
    return costs


def _timed(config: TrialConfig, pack: Pack, cluster: ClusterOptions) -> Cost:
    """With a trial's threads. It is the first that a user's head sees of wider episodes."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(cluster.cpus_per_trial or 1)))
    try:
        with cpu_only(cluster.gpus_per_trial == 0):
            return measure(config, pack, best_device())
    except Exception as error:
        if (code := config.method.method_code) is None:
            raise
        raise InputError(
            f"at train_way={config.recipe.train_way}, {code.file} fails with "
            f"{describe_failure(error, code.file)} If it has one way, set train_way to that."
        ) from None
    finally:
        torch.set_num_threads(threads)


def _check(workspace: Workspace, plan: Plan, schedule: Schedule, cell: Cell) -> list[TrialConfig]:
    design, pack = plan.design, plan.packs[cell.pack]
    if choice := cell.choice:
        code, chosen = design.code.get(cell.method), (choice.tuned, choice.untuned)
        configs = [TrialConfig.from_stored(p, code).with_encoders(choice.encoders) for p in chosen]
        for config in configs:
            check_episodes(pack, config, warn=False)
            checked_network(config.method, pack.manifest.size, config.task.usual_way, config.pinned)
    else:
        space = check_sweep(workspace, schedule.search_spec(cell), pack).spec.space
        plan.spaces[design.key(cell)] = space
        points = [default_point(space, cell.method), *(point for _, point in start_points(space))]
        configs = [trial_config(space, cell.method, point) for point in points[:2]]
    for name in design.tested_on(cell):
        require_testable(configs[0], name, plan.packs[name])
    return configs
