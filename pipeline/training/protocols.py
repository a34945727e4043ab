"""How each paper trains and tests, by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ...models.settings import Value

ProtocolName = Literal["none", "lrpabn-1", "lrpabn-2", "ndpnet", "ndpnet-cottons", "frn", "bifrn"]


@dataclass(frozen=True)
class Training:
    settings: dict[str, Value]
    # In episodes, for a run of the paper's length.
    schedule: dict[str, int] = field(default_factory=dict)

    def defaults(self, episodes: int | None) -> dict[str, Value]:
        """Return the settings, with the schedule scaled to a run of `episodes` if that is given."""
        share = episodes / self.schedule["episodes"] if episodes and self.schedule else 1
        scaled = {key: math.ceil(round(n * share, 6)) for key, n in self.schedule.items()}
        return {**self.settings, **scaled}


@dataclass(frozen=True)
class Testing:
    queries: int
    episodes: int = 600
    repeats: int = 1


@dataclass(frozen=True)
class Protocol:
    training: Training
    testing: Testing


_LRPABN: dict[str, Value] = {"augment": "none", "eval_view": "resize", "merge_shots": "sum"}
_NDPNET_SCHEDULE = {"episodes": 300_000, "lr_halve_every": 100_000, "eval_every": 10_000}
_COTTONS_IMAGES = 6


def _lrpabn_first(shot: int) -> Protocol:
    schedule = {"episodes": 100_000, "lr_halve_every": 10_000}
    return Protocol(Training(_LRPABN, schedule), Testing(queries=shot, episodes=10_000))


def _lrpabn_second(shot: int) -> Protocol:
    # 10,000 steps of 100 episodes, which end just as the first halving is due.
    queries = 15 if shot == 1 else 10
    settings = _LRPABN | {"queries": queries, "episodes_per_step": 100, "lr_halve_every": 0}
    return Protocol(Training(settings, {"episodes": 1_000_000}), Testing(queries))


def _ndpnet(queries: int) -> Protocol:
    training = Training({"augment": "affine", "queries": queries}, _NDPNET_SCHEDULE)
    return Protocol(training, Testing(queries, repeats=5))


def _wide_sgd(train_way: int, stages: int, episodes_in_epoch: int) -> Protocol:
    """Follow FRN's or BiFRN's code for Conv-4 on CUB. A stage is 400 epochs at one rate."""
    shape: dict[str, Value] = {"train_way": train_way, "train_shot": 5, "train_queries": 15}
    sgd: dict[str, Value] = {"optimiser": "sgd", "lr": 0.1, "weight_decay": 5e-4}
    scoring: dict[str, Value] = {"queries": 16, "val_episodes": 1000}
    settings = shape | sgd | {"schedule": "tenfold", "augment": "strong"} | scoring
    epochs = {"episodes": 400 * stages, "lr_halve_every": 400, "eval_every": 20}
    schedule = {key: count * episodes_in_epoch for key, count in epochs.items()}
    return Protocol(Training(settings, schedule), Testing(16, episodes=10_000))


# Each is a function of the shot.
PROTOCOLS: dict[str, Callable[[int], Protocol]] = {
    "none": lambda shot: Protocol(Training({}), Testing(15)),
    "lrpabn-1": _lrpabn_first,
    "lrpabn-2": _lrpabn_second,
    "ndpnet": lambda shot: _ndpnet(15),
    "ndpnet-cottons": lambda shot: _ndpnet(max(1, _COTTONS_IMAGES - shot)),
    "frn": lambda shot: _wide_sgd(20, stages=2, episodes_in_epoch=13),
    "bifrn": lambda shot: _wide_sgd(30, stages=3, episodes_in_epoch=11),
}
