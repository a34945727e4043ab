"""A trial's whole configuration, read from flat keys, and whether a pack suits it."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from ...models.errors import InputError, listing, suggest
from ...models.method_code import MethodCode
from ...models.methods.base import Method
from ...models.pretrained.identity import PretrainedIdentity
from ...models.pretrained.names import PRETRAINED_SIZE, is_pretrained, pretrained_name
from ...models.registry import METHODS, stored_method
from ...models.settings import Settings, Value
from ..data.episodes import require_fit, warn_of_small_classes
from ..data.names import Split
from ..data.pack import Pack
from .phases import PHASES, Recipe
from .protocols import PROTOCOLS
from .settings import Runtime, Task, require_scorable

log = logging.getLogger(__name__)


DEFAULT_METHOD = "ndpnet"
# The keys that every method has, each with the group that defines it.
SHARED_KEYS: dict[str, type[Settings]] = {
    key: group for group in (Task, Recipe, Runtime) for key in group.model_fields
}
# Searching these would score trials on different tasks, or select for luck.
UNSEARCHABLE = (*Task.model_fields, "seed", "protocol", "encoder_from")
# A sweep reads these from each trial's flat keys, to score, size and resume it. For any other
# name, a method's own setting takes the place of the shared one.
_RESERVED = {"method", *UNSEARCHABLE, *Runtime.model_fields, "episodes", "eval_every"}
_RESERVED |= {"train_way", "train_shot", "train_queries"}
_OTHER_NAMES = {"learning_rate": "lr", "optimizer": "optimiser"}

T = TypeVar("T")


@dataclass(frozen=True)
class TrialConfig:
    method: Method
    task: Task
    recipe: Recipe
    runtime: Runtime
    unused: tuple[str, ...] = field(default=(), compare=False)  # a note on each idle setting
    pinned: PretrainedIdentity | None = None  # its encoder, as its sweep or its folder recorded it
    other_depths: tuple[int, ...] = ()  # that its sweep fine-tunes, so that one pass stores all

    @classmethod
    def parse(cls, values: Mapping[str, Value], code: MethodCode | None = None) -> Self:
        """Read flat keys as typed. Those left out take the protocol's defaults, or their own.

        `code` is the text of a user's method, if its file was read before.
        """
        kind = stored_method(str(values.get("method", DEFAULT_METHOD)), code)
        if clash := sorted(_RESERVED & kind.model_fields.keys()):
            raise InputError(
                f"{kind.name} has a setting {clash[0]!r}, which is a name that fewsweep needs for "
                "itself. Rename it."
            )
        values = with_our_keys(values, [kind])
        config = cls._parse(kind, values)
        recipe = config.recipe
        if not recipe.images:
            return config
        episodes = math.ceil(recipe.images / recipe.shape.images)
        if "episodes" in values and recipe.episodes != episodes:
            raise InputError(
                f"images={recipe.images} makes {episodes:,} episodes of {recipe.shape.images}, but "
                f"episodes={recipe.episodes}. Give one of the two."
            )
        return cls._parse(kind, {**values, "episodes": episodes})

    @classmethod
    def _parse(cls, kind: type[Method], values: Mapping[str, Value]) -> Self:
        given: dict[type[Settings], dict[str, Value]] = defaultdict(dict)
        for key, value in known_settings(kind, _protocol_defaults(values)).items():
            given[SHARED_KEYS.get(key, kind)][key] = value
        for key, value in values.items():
            if key != "method":
                given[group_of(key, kind)][key] = value
        task = Task.parse(given[Task])
        recipe = Recipe.parse(Recipe.defaults_for(task) | given[Recipe])
        method = kind.parse({**kind.defaults_for(task.usual_way), **given[kind]})
        for phase in recipe.phases:
            phase.check(method)
        unused = tuple(
            note for each in PHASES for note in each.unused(recipe, method, given[Recipe])
        )
        unused += tuple(
            f"{kind.name} has a setting {key!r} of its own, which fewsweep's training does not "
            f"read. Training uses {key}={getattr(recipe, key)}. Rename yours to set both."
            for key in kind.model_fields
            if key in Recipe.model_fields
        )
        if is_pretrained(method.encoder) and not recipe.fine_tunes:
            recipe = recipe.model_copy(update={"augment": "none"})  # its features are stored
        method.require_way(task.usual_way)
        method.require_way(recipe.train_way)
        return cls(method, task, recipe, Runtime.parse(given[Runtime]), unused)

    @classmethod
    def from_stored(cls, values: Mapping[str, Value], code: MethodCode | None = None) -> Self:
        """Read stored flat keys, and ignore any that this release does not have."""
        name = str(values["method"])
        return cls.parse({"method": name} | known_settings(stored_method(name, code), values), code)

    def with_encoders(self, recorded: Iterable[PretrainedIdentity]) -> Self:
        """Return a copy that is pinned to its pretrained encoder, if that is among these."""
        name = pretrained_name(self.method.encoder)
        pinned = next((each for each in recorded if each.name == name), self.pinned)
        return replace(self, pinned=pinned)

    def shared(self) -> dict[str, Value]:
        """Return the keys that every method has, except any that this one has taken as its own."""
        recipe = self.recipe.model_dump(exclude=set(type(self.method).model_fields))
        return self.task.model_dump() | recipe | self.runtime.model_dump()

    def flat(self) -> dict[str, Value]:
        return {"method": self.method.name} | self.method.model_dump() | self.shared()

    def identity(self) -> dict[str, Value]:
        """Return the keys that make it this trial and no other, which are all but the runtime's."""
        return {k: value for k, value in self.flat().items() if k not in Runtime.model_fields}


def _protocol_defaults(values: Mapping[str, Value]) -> dict[str, Value]:
    name = Recipe.coerce("protocol", values.get("protocol", "none"))
    shot = Task.coerce("shot", values.get("shot", Task.model_fields["shot"].default))
    episodes = int(Recipe.coerce("episodes", values["episodes"])) if "episodes" in values else None
    return PROTOCOLS[str(name)](int(shot)).training.defaults(episodes)


def with_our_keys(values: Mapping[str, T], methods: Iterable[type[Method]]) -> dict[str, T]:
    """Rename keys such as `learning_rate` to ours, unless a user's method has that setting."""
    own = {key for method in methods for key in method.model_fields}
    names = {theirs: ours for theirs, ours in _OTHER_NAMES.items() if theirs not in own}
    for theirs, ours in names.items():
        if theirs in values and ours in values:
            raise InputError(f"{theirs} and {ours} are one setting. Keep one.")
    return {names.get(key, key): value for key, value in values.items()}


def has_setting(method: type[Method], key: str) -> bool:
    return key in SHARED_KEYS or key in method.model_fields


def known_settings(method: type[Method], values: Mapping[str, Value]) -> dict[str, Value]:
    return {key: value for key, value in values.items() if has_setting(method, key)}


def group_of(key: str, method: type[Method]) -> type[Settings]:
    """Return the group that defines `key` for this method, or raise InputError."""
    if has_setting(method, key):
        return method if key in method.model_fields else SHARED_KEYS[key]
    if others := [name for name, other in METHODS.items() if key in other.model_fields]:
        raise InputError(
            f"{key!r} is a setting of {listing(others)}, not of {method.name}. Leave it out, or "
            f"set method={others[0]}."
        )
    own_keys = (key for each in (method, *METHODS.values()) for key in each.model_fields)
    raise InputError(
        f"Unknown setting {key!r}. {suggest(key, {'method', *SHARED_KEYS, *own_keys})}"
    )


def require_task(pack: Pack, split: Split, config: TrialConfig) -> None:
    shape = config.task.shape(pack, split)
    require_fit(pack, split, shape)
    config.method.require_way(shape.way)


def check_episodes(pack: Pack, config: TrialConfig, *, warn: bool = True) -> None:
    """Refuse episodes that the pack cannot fill, and name the classes that they leave out."""
    require_task(pack, "val", config)
    shape = config.task.shape(pack, "val")
    require_scorable(config.task.val_episodes, shape, "val_episodes")
    require_fit(pack, "train", config.recipe.shape, prefix="train_")
    if warn:
        warn_of_small_classes(pack.grouped_as(None), "train", config.recipe.shape)
        warn_of_small_classes(pack, "val", shape)


def warn_of_encoders(pack: Pack, encoders: Collection[PretrainedIdentity]) -> None:
    if encoders and pack.manifest.size < PRETRAINED_SIZE:
        message = "Most pretrained encoders are far better at --size %d than at this pack's %d."
        log.warning(message, PRETRAINED_SIZE, pack.manifest.size)
    for encoder in encoders:
        if encoder.colours and encoder.colours.is_guess:
            log.warning(
                "The files of %s do not say how it takes its images, so ImageNet's normalisation "
                "is assumed. If that is wrong, put its preprocessor_config.json (for timm, its "
                "`pretrained_cfg`) beside the weights, and start afresh.",
                encoder.name,
            )


def warn_of_unused_settings(configs: Sequence[TrialConfig]) -> None:
    for note in dict.fromkeys(note for config in configs for note in config.unused):
        log.warning("%s", note)
