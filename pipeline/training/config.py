"""A trial's settings: one flat set of keys, shared by `--set`, YAML spaces and MLflow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field

from ...models.code import MethodCode
from ...models.errors import InputError, listing, suggest
from ...models.methods.base import Method
from ...models.preprocessing import View
from ...models.pretrained.names import is_pretrained
from ...models.registry import METHODS, stored_method
from ...models.settings import Settings, Value
from ..data.augment import Augment
from ..data.sampling import EpisodeShape
from .protocols import PROTOCOLS, ProtocolName

DEFAULT_METHOD = "ndpnet"
# Searching these would score trials on different tasks, or select for luck.
UNSEARCHABLE = ("way", "shot", "queries", "val_episodes", "eval_seed", "seed", "protocol")

MAX_SEED = 2**32 - 1


class Recipe(Settings):
    """The settings that every method has."""

    protocol: ProtocolName = "none"

    way: int = Field(5, ge=2)
    shot: int = Field(1, ge=1)
    queries: int = Field(15, ge=1)
    val_episodes: int = Field(600, ge=2)
    eval_seed: int = Field(0, ge=0, le=MAX_SEED)

    train_way: int = Field(default_factory=lambda given: given["way"], ge=2)
    train_shot: int = Field(default_factory=lambda given: given["shot"], ge=1)
    train_queries: int = Field(default_factory=lambda given: given["queries"], ge=1)
    episodes: int = Field(20_000, ge=1)
    eval_every: int = Field(default_factory=lambda given: math.ceil(given["episodes"] / 8), ge=1)
    episodes_per_step: int = Field(1, ge=1)
    optimiser: Literal["adam", "sgd"] = "adam"
    weight_decay: float = Field(0.0, ge=0)
    lr: float = Field(1e-3, gt=0)
    lr_halve_every: int = Field(
        default_factory=lambda given: math.ceil(given["episodes"] / 3), ge=0
    )
    augment: Augment = "flip"
    eval_view: View = "crop"
    whitening: float = Field(0.0, ge=0, lt=1)
    seed: int = Field(0, ge=0, le=MAX_SEED)
    precision: Literal["auto", "float32", "bf16"] = "auto"
    cuda_graph: bool = False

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
    def parse(cls, values: Mapping[str, Value], code: MethodCode | None = None) -> Self:
        """From flat keys, as typed. Those left out take the protocol's defaults, or their own.

        `code` is the method's, if it is a user's whose file was read before.
        """
        kind = stored_method(str(values.get("method", DEFAULT_METHOD)), code)
        if clash := sorted({"method", *Recipe.model_fields} & kind.model_fields.keys()):
            raise InputError(f"{kind.name} has a setting {clash[0]!r}, as all do. Rename it.")
        defaults = {k: v for k, v in _protocol_defaults(values).items() if has_setting(kind, k)}
        given: dict[type[Settings], dict[str, Value]] = {Recipe: {}, kind: {}}
        for key, value in {**defaults, **values}.items():
            if key != "method":
                given[owner(key, kind)][key] = value
        recipe = Recipe.parse(given[Recipe])
        method = kind.parse({**kind.defaults_for(recipe.way), **given[kind]})
        if is_pretrained(method.encoder):
            recipe = recipe.model_copy(update={"augment": "none"})  # its features are stored
        elif recipe.whitening:
            raise InputError(
                f"whitening needs a pretrained encoder, and {method.encoder} is not one. Leave it "
                "at 0, or set an encoder such as timm:resnet18.a1_in1k."
            )
        method.require_way(recipe.way)
        method.require_way(recipe.train_way)
        return cls(recipe, method)

    def flat(self) -> dict[str, Value]:
        return {"method": self.method.name, **self.method.model_dump(), **self.recipe.model_dump()}


def _protocol_defaults(values: Mapping[str, Value]) -> dict[str, Value]:
    given = Recipe.parse({k: values[k] for k in ("protocol", "shot", "episodes") if k in values})
    training = PROTOCOLS[given.protocol](given.shot).training
    return training.defaults(given.episodes if "episodes" in values else None)


def has_setting(method: type[Method], key: str) -> bool:
    return key in Recipe.model_fields or key in method.model_fields


def owner(key: str, method: type[Method]) -> type[Settings]:
    """The group that defines `key` for this method."""
    if has_setting(method, key):
        return Recipe if key in Recipe.model_fields else method
    if others := [name for name, other in METHODS.items() if key in other.model_fields]:
        raise InputError(
            f"{key!r} is a setting of {listing(others)}, not of {method.name}. Leave it out, or "
            f"set method={others[0]}."
        )
    groups: tuple[type[Settings], ...] = (Recipe, method, *METHODS.values())
    known = {"method", *(key for group in groups for key in group.model_fields)}
    raise InputError(f"Unknown setting {key!r}. {suggest(key, known)}")
