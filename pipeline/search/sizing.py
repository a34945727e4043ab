"""Timing a sweep's trials before it starts, and sizing a sweep so that it ends in a given time."""

import logging
import statistics
import time
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import torch

from ...models.devices import CPU
from ...models.pretrained.backbones import release_backbones
from ...search_spaces.space import Space
from ..data.pack import Pack
from ..training.phases.classifying import CLASSIFYING_KEYS
from ..training.process import release_memory
from ..training.timing import Cost, image_seconds, threads, time_trial
from ..workspace import DEFAULT_TRIALS
from .estimate import drawn_trainings, seconds_left
from .points import fit_preset, known_points, trial_config
from .records import Sweep, SweepRecord, SweepRequest, Timings
from .resources import ClusterOptions, is_in_process, plan_resources
from .score_model import Coordinates
from .tuning_policy import searched_tuning_keys, tuning_of
from .worker import local_device

log = logging.getLogger(__name__)

_MOST_TIMED, _DRAWS_TIMED = 16, 2  # of the known points, and of uniform draws
_SIZES = (84, 64, 48, 40)
# A trial is given smaller images rather than fewer than this, as far as the sizes go.
_ENOUGH_IMAGES = 200_000
_FEWEST_IMAGES = 2_000
_MOST_FITTED = 50  # trials
_HOUR, _SHARE_PLANNED = 3600, 0.8  # the time to fill with no time budget, and the share of one


def time_sweep(
    space: Space, pack: Pack, trials: int, cluster: ClusterOptions, cache: Path
) -> Timings:
    """Time the known points and a few draws on this machine, as its workers would run them."""
    known = known_points(space)
    workers, cpus = _local_workers(cluster, trials)
    points = known[: min(trials, _MOST_TIMED)]
    timed, coordinates = len(points), Coordinates(space)
    if trials > timed:
        rows = np.random.default_rng(0).random((_DRAWS_TIMED, len(coordinates.columns)))
        points += map(coordinates.point, rows)
    costs: dict[int, Cost] = {}
    least_share = 0.0
    tunings: dict[object, tuple[int, float]] = {}  # with the first trial that needs each
    with threads(cpus):
        for number, point in enumerate(points):
            try:
                config = trial_config(space, *point)
                tunes = number < timed or not any(cost.tuning for cost in costs.values())
                costs[number] = time_trial(config, pack, cache, local_device(cluster), tunes)
            except Exception:  # the trial will meet the same fault, and report it
                log.debug("Trial %d could not be timed.", number, exc_info=True)
            else:
                least_share = max(least_share, config.recipe.eval_every / config.recipe.episodes)
                flat = config.flat()
                shared = tuning_of(flat) or tuple(map(flat.get, ("encoder", *CLASSIFYING_KEYS)))
                tunings.setdefault(shared, (number, costs[number].tuning))
    release_backbones()
    release_memory()
    # Draws stay nearer to the listed points than to the defaults.
    others = [cost for number, cost in costs.items() if number >= len(space.methods)]
    own = [seconds for _, seconds in tunings.values() if seconds]
    searches_tuning = own and space.is_modelled and searched_tuning_keys(space)
    return Timings(
        workers=workers,
        known=len(known),
        trainings={number: cost.training for number, cost in costs.items() if number < timed},
        drawn=[cost.training for cost in others or costs.values()],
        least_share=min(1, least_share),
        encoding=max((cost.encoding for cost in costs.values()), default=0),
        tunings={number: seconds for number, seconds in tunings.values() if number < timed},
        new_tuning=statistics.fmean(own) if searches_tuning else 0,
    )


def _local_workers(cluster: ClusterOptions, trials: int) -> tuple[int, float]:
    """Count the trials that this machine runs at once, and the cores of each."""
    if is_in_process():
        return 1, torch.get_num_threads()
    cards = torch.cuda.device_count() if local_device(cluster).type == "cuda" else 0
    node = {"CPU": float(joblib.cpu_count()), "GPU": float(cards)}
    # Ray refuses a share that does not fit, once it has counted for itself.
    cpus = cluster.cpus_per_trial and min(cluster.cpus_per_trial, node["CPU"])
    gpus = cluster.gpus_per_trial if cards else 0
    share = plan_resources([node], ClusterOptions(None, cpus, gpus), trials)
    return min(trials, share.capacity([node]), max(1, int(node["CPU"]))), share.cpus


def should_fit(space: Space, cluster: ClusterOptions) -> bool:
    """Say whether to size a sweep for this machine: a preset's search from scratch, on its CPUs."""
    is_search = space.preset and space.is_modelled and not space.is_pretrained
    is_given = {"images", "episodes", "protocol"} & {*space.set_keys}
    on_cpus = cluster.is_private and local_device(cluster).type == "cpu"
    return bool(is_search and not is_given and on_cpus)


def fitting_size(space: Space, request: SweepRequest) -> int:
    """Choose the largest size of image at which a sweep's trials can train enough in its time."""
    trials, smallest = _trials_for(request), _SIZES[-1]
    known, (workers, cpus) = known_points(space)[:trials], _local_workers(request.cluster, trials)
    timed = []
    for point in known:
        # The sweep's own checks fit a point to its pack, or explain its fault.
        with threads(cpus), suppress(Exception):
            timed.append(image_seconds(trial_config(space, *point), smallest, CPU))
    if not any(timed):
        return _SIZES[0]
    trainings = len(known) + drawn_trainings(trials - len(known), space.pruning)
    images = _seconds_for(request) * workers / trainings / statistics.fmean(timed)
    return next((s for s in _SIZES if images * (smallest / s) ** 2 >= _ENOUGH_IMAGES), smallest)


def fitted_space(space: Space, request: SweepRequest, pack: Pack, cache: Path) -> Space:
    """Give a space the training images that fill its time, but no more than it had."""
    trials, fitted = _trials_for(request), fit_preset(space, pack)
    record = SweepRecord(id="", started=0, space=space, pack="", pack_digest="", target=trials)

    def needed(images: int) -> float:
        timings = time_sweep(fitted.with_budget(images), pack, trials, request.cluster, cache)
        return seconds_left(Sweep("", record, (), timings=timings)) or 0

    # The scores take as long whatever the budget, so the time is a line that misses the origin.
    least, enough = needed(_FEWEST_IMAGES), needed(_ENOUGH_IMAGES)
    share = max(0, _seconds_for(request) - least) / max(enough - least, 1e-9)
    images = _FEWEST_IMAGES + share * (_ENOUGH_IMAGES - _FEWEST_IMAGES)
    recipe = trial_config(space, *known_points(space)[0]).recipe
    return space.with_budget(
        int(float(f"{min(images, recipe.episodes * recipe.shape.images):.2g}"))
    )


def _trials_for(request: SweepRequest) -> int:
    """Count the trials to make room for. Room for very many would leave each one nothing."""
    most = _MOST_FITTED if request.deadline is None else DEFAULT_TRIALS
    return min(request.trials or DEFAULT_TRIALS, most)


def _seconds_for(request: SweepRequest) -> float:
    if request.deadline is None:
        return _HOUR
    return _SHARE_PLANNED * (request.deadline - time.monotonic())
