"""Trying every cell before any trial runs, and estimating its time from a step on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...models.errors import InputError, is_out_of_gpu_memory
from ...models.method_files import describe_failure
from ...models.network import Network, checked_network, split_episode
from ...models.pretrained.backbones import release_backbones
from ..data.episodes import require_fit
from ..data.names import Split
from ..data.pack import Pack, SplitImages
from ..data.progress import ProgressCallback
from ..data.sampling import EpisodeShape
from ..search.checks import check_sweep, space_to_resume
from ..search.points import default_point, start_points, trial_config
from ..search.resources import ClusterOptions
from ..search.tuning_policy import fine_tuning_epochs
from ..search.worker import local_device
from ..training.config import TrialConfig, check_episodes
from ..training.evaluation import final_task
from ..training.optimiser import Optimisers
from ..training.process import release_memory
from ..training.scoring import query_labels
from ..workspace import Workspace
from .plan import Plan
from .records import Cell, CellProgress
from .schedule import Schedule

_SECONDS_BETWEEN_JOBS = 1.0
_ENCODED = 8  # images, to time the encoder by
# Of a drawn trial's budget, on average. The first two trials of a search are never pruned.
_SHARE_TRAINED, _UNPRUNED = {"none": 1.0, "asha": 0.6, "strict": 0.4}, 2


class Cost(NamedTuple):
    """The seconds that one worker takes for a trial, and for a test score."""

    trial: float
    reading: float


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
            costs.append([_timed(each, plan.packs[cell.pack], cluster) for each in configs])
        except InputError as error:
            raise InputError(f"For {cell.method} on {cell.pack!r}: {error}") from None
    progress(stage, len(costs), len(costs))
    release_backbones()
    release_memory()
    return costs


def _timed(config: TrialConfig, pack: Pack, cluster: ClusterOptions) -> Cost:
    """Time a trial with a worker's threads. This also first tries a user's head on wider ways."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, int(cluster.cpus_per_trial or 1)))
    try:
        return _measure(config, pack, local_device(cluster))
    except Exception as error:
        if (code := config.method.method_code) is None or is_out_of_gpu_memory(error):
            raise
        raise InputError(
            f"at train_way={config.recipe.train_way}, {code.file} fails with "
            f"{describe_failure(error, code.file)} If it has one way, set train_way to that."
        ) from None
    finally:
        torch.set_num_threads(threads)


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
    shape, _ = final_task(config.task, config.recipe.protocol, pack)
    require_fit(pack, "test", shape)
    config.method.require_way(shape.way)


def _measure(config: TrialConfig, pack: Pack, device: torch.device) -> Cost:
    network = Network(config.method, pack.manifest.size, config.pinned).to(device)
    task, recipe, splits = config.task, config.recipe, pack.manifest.splits
    size = pack.manifest.size
    images = torch.rand(_ENCODED, 3, size, size, device=device)
    with torch.no_grad():
        features = network.eval().encode(images)
        encoding = _seconds(lambda: network.encode(images).sum()) / _ENCODED

    def scoring(split: Split, shape: EpisodeShape, episodes: int) -> float:
        support, queries = split_episode(_repeated(features, shape.images), shape.counts)
        head = network.eval().head
        with torch.no_grad():
            prepared = head.prepare_queries(queries)
            each = _seconds(lambda: head.compare(head.prepare_support(support), prepared).sum())
        is_stored = network.frozen_encoder and split == "val"
        encoded = 0 if is_stored else min(sum(splits[split].counts), episodes * shape.images)
        return episodes * each + encoded * encoding

    episodes = recipe.budget(network.parameter_count())
    shape, testing = final_task(task, recipe.protocol, pack)
    reading = scoring("test", shape, testing.episodes * testing.repeats)
    validation = scoring("val", task.shape(pack, "val"), task.val_episodes)
    tuning = fine_tuning_epochs(recipe.model_dump()) * sum(splits["train"].counts) * encoding
    inputs = _repeated(features if network.frozen_encoder else images, recipe.shape.images)
    training = episodes * _step_seconds(network, config, inputs)
    return Cost(tuning + training + math.ceil(episodes / recipe.eval_every) * validation, reading)


def _step_seconds(network: Network, config: TrialConfig, inputs: Tensor) -> float:
    if not network.parameter_count():
        return 0.0
    shape, device = config.recipe.shape, network.device
    optimisers = Optimisers(list(network.train().parameters()), config.recipe, device, False)

    def step() -> Tensor:
        for objective in network.head.objectives():
            features = inputs if network.frozen_encoder else network.encode(inputs)
            loss = objective(*split_episode(features, shape.counts), query_labels(shape, device))
            if loss.requires_grad:
                loss.backward()
            optimisers.step()
        return loss

    return _seconds(step)


def _repeated(rows: Tensor, count: int) -> Tensor:
    return rows[torch.arange(count, device=rows.device) % len(rows)]


def _seconds(work: Callable[[], Tensor]) -> float:
    """Time the second of two runs. Reading the result waits for a GPU."""
    work().item()
    began = time.perf_counter()
    work().item()
    return time.perf_counter() - began


def seconds_left(cell: CellProgress, costs: Sequence[Cost], trials: int, pruning: str) -> float:
    """Estimate one worker's time for the rest of a cell, from the costs of a few settings."""
    trial, reading = (sum(each) / len(costs) for each in zip(*costs, strict=True))
    drawn = min(cell.search.share, max(0, trials - _UNPRUNED))
    searching = cell.search.share - drawn * (1 - _SHARE_TRAINED[pruning])
    trained = searching + cell.final_runs.share
    return trained * trial + cell.readings * reading + cell.remaining * _SECONDS_BETWEEN_JOBS
