"""A trial's settings: one flat set of keys, shared by `--set`, YAML spaces and MLflow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import Field

from ...models.errors import InputError, suggest
from ...models.methods.base import Method
from ...models.preprocessing import View
from ...models.registry import METHODS, find_method
from ...models.settings import Settings, Value
from ..data.augment import Augment
from ..data.sampling import EpisodeShape

DEFAULT_METHOD = "ndpnet"
# Searching these would score trials on different tasks, or select for luck.
UNSEARCHABLE = ("way", "shot", "queries", "val_episodes", "eval_seed", "seed")

_MAX_SEED = 2**32 - 1


class Recipe(Settings):
    """The settings that every method has."""

    way: int = Field(5, ge=2)
    shot: int = Field(1, ge=1)
    queries: int = Field(15, ge=1)
    val_episodes: int = Field(600, ge=2)
    eval_seed: int = Field(0, ge=0, le=_MAX_SEED)

    train_way: int = Field(default_factory=lambda given: given["way"], ge=2)
    train_shot: int = Field(default_factory=lambda given: given["shot"], ge=1)
    train_queries: int = Field(default_factory=lambda given: given["queries"], ge=1)
    episodes: int = Field(20_000, ge=1)
    eval_every: int = Field(default_factory=lambda given: math.ceil(given["episodes"] / 8), ge=1)
    lr: float = Field(1e-3, gt=0)
    lr_halve_every: int = Field(
        default_factory=lambda given: math.ceil(given["episodes"] / 3), ge=0
    )
    augment: Augment = "flip"
    eval_view: View = "crop"
    seed: int = Field(0, ge=0, le=_MAX_SEED)

    @property
    def scoring_shape(self) -> EpisodeShape:
        return EpisodeShape(self.way, self.shot, self.queries)

    @property
    def training_shape(self) -> EpisodeShape:
        return EpisodeShape(self.train_way, self.train_shot, self.train_queries)

    def lr_after(self, episodes: int) -> float:
        return self.lr * 0.5 ** (episodes // self.lr_halve_every if self.lr_halve_every else 0)


@dataclass(frozen=True)
class TrialConfig:
    recipe: Recipe
    method: Method

    @classmethod
    def parse(cls, values: Mapping[str, Value]) -> Self:
        """From flat keys, as typed. Those left out take their defaults."""
        kind = find_method(str(values.get("method", DEFAULT_METHOD)))
        given: dict[type[Settings], dict[str, Value]] = {Recipe: {}, kind: {}}
        for key, value in values.items():
            if key != "method":
                given[owner(key, kind)][key] = value
        return cls(Recipe.parse(given[Recipe]), kind.parse(given[kind]))

    def flat(self) -> dict[str, Value]:
        return {"method": self.method.name, **self.method.model_dump(), **self.recipe.model_dump()}


def has_setting(method: type[Method], key: str) -> bool:
    return key in Recipe.model_fields or key in method.model_fields


def owner(key: str, method: type[Method]) -> type[Settings]:
    """The group that defines `key` for this method."""
    if has_setting(method, key):
        return Recipe if key in Recipe.model_fields else method
    if others := [name for name, other in METHODS.items() if key in other.model_fields]:
        raise InputError(
            f"{key!r} is a setting of {others[0]}, not of {method.name}. Leave it out, or set "
            f"method={others[0]}."
        )
    known = {"method", *Recipe.model_fields, *(k for m in METHODS.values() for k in m.model_fields)}
    raise InputError(f"Unknown setting {key!r}. {suggest(key, known)}")
