"""A search space: for each key, a fixed value, a list of choices or a range."""

import math
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, Field

from ..models.method_code import MethodCode
from ..models.pretrained.identity import PretrainedIdentity
from ..models.pretrained.names import is_pretrained
from ..models.settings import Value

Point = dict[str, Value]  # a value for each of a method's searched keys
Sampler = Literal["gp", "tpe", "random", "grid"]
Pruning = Literal["pause", "asha", "strict", "none"]


class Range(BaseModel, frozen=True):
    """The numbers from `low` to `high`, with both ends. They are whole if the ends are."""

    low: int | float
    high: int | float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


Domain = Value | list[Value] | Range


class Space(BaseModel, frozen=True):
    sampler: Sampler = "tpe"
    pruning: Pruning = "asha"
    settings: dict[str, Domain]  # for every method that does not give its own
    methods: dict[str, dict[str, Domain]]
    code: dict[str, MethodCode] = {}  # of the methods that are users' own
    # Points to try after the defaults, in order. Each names its `method`.
    start: list[dict[str, Value]] = []
    started_from: str | None = None  # the sweep whose best trials lead those points
    encoders: tuple[PretrainedIdentity, ...] = ()  # as they were when a sweep began
    # The command that gave it. The same one resumes its sweep, even if the preset has changed.
    preset: str | None = None
    set_keys: tuple[str, ...] = ()  # those of `--set`
    # A preset's keys that the user has not set, and whose lists are fitted to the pack.
    adaptable: tuple[str, ...] = Field(default=(), exclude=True, repr=False)
    is_own_file: bool = Field(default=False, exclude=True, repr=False)  # just read, and no preset
    trials: int = Field(default=0, exclude=True, repr=False)  # by default, if its file says

    def domains(self, method: str) -> dict[str, Domain]:
        return self.settings | self.methods[method]

    def searched(self, method: str) -> dict[str, list[Value] | Range]:
        domains = self.domains(method).items()
        return {key: domain for key, domain in domains if isinstance(domain, list | Range)}

    def fixed(self, method: str) -> dict[str, Value]:
        domains = self.domains(method).items()
        return {key: domain for key, domain in domains if not isinstance(domain, list | Range)}

    def with_fixed(self, values: Mapping[str, Value]) -> Self:
        """Return a copy in which these shared keys have these values for every method."""
        methods = {
            method: {key: domain for key, domain in own.items() if key not in values}
            for method, own in self.methods.items()
        }
        return self.model_copy(update={"settings": {**self.settings, **values}, "methods": methods})

    def with_budget(self, images: int) -> Self:
        """Return a copy whose trials each train on so many images."""
        shared = {key: domain for key, domain in self.settings.items() if key != "episodes"}
        return self.model_copy(update={"settings": shared | {"images": images}})

    @property
    def is_pretrained(self) -> bool:
        """Say whether all of its trials are on pretrained encoders."""
        encoders = (extremes(self.domains(method).get("encoder", "")) for method in self.methods)
        return all(is_pretrained(name) for names in encoders for name in names)

    @property
    def is_modelled(self) -> bool:
        """Say whether its draws follow from earlier trials' scores."""
        return self.sampler in ("gp", "tpe")

    def grid_size(self) -> int:
        return sum(
            math.prod(len(extremes(domain)) for domain in self.searched(method).values())
            for method in self.methods
        )


def extremes(domain: Domain) -> list[Value]:
    """List a domain's choices, or both ends of its range."""
    if isinstance(domain, Range):
        return [domain.low, domain.high]
    return domain if isinstance(domain, list) else [domain]


def is_ordered(choices: list[Value]) -> bool:
    """Say whether the choices are all numbers."""
    return not any(isinstance(choice, bool | str) for choice in choices)


def nearest(domain: list[Value] | Range, wanted: Value) -> Value:
    """Return `wanted` if the domain holds it, or else the closest value that it does hold."""
    if isinstance(wanted, str) and (isinstance(domain, Range) or is_ordered(domain)):
        return extremes(domain)[-1]  # `all`
    if isinstance(domain, Range):
        assert not isinstance(wanted, str)
        return min(max(wanted, domain.low), domain.high)
    if is_ordered(domain):
        return min(domain, key=lambda choice: abs(float(choice) - float(wanted)))
    return wanted if wanted in domain else domain[0]
