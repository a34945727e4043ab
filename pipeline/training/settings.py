"""The settings that every method has, in three groups that share one flat set of keys."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field

from ...models.errors import InputError
from ...models.preprocessing import View
from ...models.settings import Settings, Value
from ..data.augment import AugmentationName
from ..data.names import Split
from ..data.pack import Pack
from ..data.sampling import EpisodeShape
from .protocols import ProtocolName

T = TypeVar("T")

MAX_SEED = 2**32 - 1
# Of one score. Each image's place in its episode takes four bytes.
MAX_SCORED_EPISODES, MAX_SCORED_IMAGES = 1_000_000, 200_000_000


def _count_or_all(least: int) -> BeforeValidator:
    def read(value: object) -> int | str:
        text = str(value).strip().lower().removesuffix(".0")
        if text != "all" and not (text.isdecimal() and int(text) >= least):
            raise ValueError(f"it must be a whole number of {least} or more, or all")
        return text if text == "all" else int(text)

    return BeforeValidator(read)


Way = Annotated[int | Literal["all"], _count_or_all(2)]
_USUAL_WAY, _FEWEST_EPISODES = 5, 30


class Task(Settings):
    """What is scored. Two scores compare only if their tasks are the same."""

    way: Way = 5
    shot: int = Field(1, ge=1)
    queries: int = Field(15, ge=1)
    val_episodes: int = Field(600, ge=2)
    eval_seed: int = Field(0, ge=0, le=MAX_SEED)

    @property
    def usual_way(self) -> int:
        """For where there is no split to count the classes of."""
        return _USUAL_WAY if self.way == "all" else self.way

    def fewer_for(self, shape: EpisodeShape, episodes: int) -> int:
        """An episode of every class is worth several, and costs as many again."""
        return episodes_worth(episodes, shape) if self.way == "all" else episodes

    def shape(self, pack: Pack, split: Split) -> EpisodeShape:
        return episode_shape(self.way, self.shot, self.queries, pack, split)


def episodes_worth(episodes: int, shape: EpisodeShape) -> int:
    """As many as ask of each class as often as `episodes` of the usual way would."""
    return min(episodes, max(_FEWEST_EPISODES, episodes * _USUAL_WAY // shape.way))


def episode_shape(way: Way, shot: int, queries: int, pack: Pack, split: Split) -> EpisodeShape:
    """`all` is every class of the split that has images enough. It fits only if half do."""
    if way == "all":
        sizes = pack.manifest.splits[split].counts
        way = max(2, math.ceil(len(sizes) / 2), sum(size >= shot + queries for size in sizes))
    return EpisodeShape(way, shot, queries)


class Recipe(Settings):
    """How a model is trained."""

    protocol: ProtocolName = "none"
    train_way: int = Field(ge=2)
    train_shot: int = Field(ge=1)
    train_queries: int = Field(ge=1)
    images: int = Field(0, ge=0)  # unless 0, the budget, from which `episodes` follows
    episodes: int = Field(20_000, ge=1)
    eval_every: int = Field(default_factory=lambda given: math.ceil(given["episodes"] / 8), ge=1)
    episodes_per_step: int = Field(1, ge=1)
    optimiser: Literal["adam", "sgd", "muon"] = "adam"
    weight_decay: float = Field(0.0, ge=0)
    decoupled_decay: float = Field(0.0, ge=0)
    lr: float = Field(1e-3, gt=0)
    schedule: Literal["halving", "cosine"] = "halving"
    lr_halve_every: int = Field(
        default_factory=lambda given: math.ceil(given["episodes"] / 3), ge=0
    )
    class_loss: float = Field(0.0, ge=0)
    augment: AugmentationName = "flip"
    eval_view: View = "crop"
    tune_blocks: Annotated[int | Literal["all"], _count_or_all(0)] = 0
    tune_epochs: int = Field(4, ge=1)
    tune_lr: float = Field(2e-4, gt=0)
    whitening: float = Field(0.0, ge=0, lt=1)
    seed: int = Field(0, ge=0, le=MAX_SEED)

    @staticmethod
    def defaults_for(task: Task) -> dict[str, Value]:
        """Training episodes have the task's shape, unless they are given another."""
        return {"train_way": task.usual_way, "train_shot": task.shot, "train_queries": task.queries}

    @property
    def shape(self) -> EpisodeShape:
        return EpisodeShape(self.train_way, self.train_shot, self.train_queries)


class Runtime(Settings):
    """How training is run on a device. A trial or a sweep may resume with other values."""

    precision: Literal["auto", "float32", "bf16"] = "auto"
    cuda_graph: bool = False
    compile_encoder: bool = False
    fused_neighbours: bool = False


def overridden(settings: Mapping[str, T], overrides: Mapping[str, T]) -> dict[str, T]:
    """A budget in episodes replaces one in images, and the other way round."""
    replaced = {"images"} if "episodes" in overrides else set()
    if str(overrides.get("images", 0)).strip() != "0":
        replaced.add("episodes")
    return {key: value for key, value in settings.items() if key not in replaced} | dict(overrides)


def require_scorable(episodes: int, shape: EpisodeShape, setting: str) -> None:
    most = min(MAX_SCORED_EPISODES, MAX_SCORED_IMAGES // shape.images)
    if episodes > most:
        raise InputError(
            f"A score takes at most {most:,} episodes of this way, shot and queries, and not "
            f"{episodes:,}. Lower {setting}."
        )


# Each of those keys, with the group that defines it.
SHARED_KEYS: dict[str, type[Settings]] = {
    key: group for group in (Task, Recipe, Runtime) for key in group.model_fields
}
# These came after users could write methods, so a method's own setting of such a name comes first.
YIELDING_KEYS = frozenset(
    ["images", "decoupled_decay", "schedule", "class_loss", "tune_blocks", "tune_epochs", "tune_lr"]
)
# Trials that agree in these, their encoder and their seed share one tuning of that encoder.
TUNING_KEYS = ("tune_blocks", "tune_epochs", "tune_lr", "augment", "eval_view")

# Searching these would score trials on different tasks, or select for luck.
UNSEARCHABLE = (*Task.model_fields, "seed", "protocol")
