"""A search space: for each key, a fixed value, a list of choices or a range."""

import itertools
import math
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, Field

from ..models.method_code import MethodCode
from ..models.pretrained.identity import PretrainedIdentity
from ..models.pretrained.names import is_pretrained
from ..models.settings import Value


class Range(BaseModel, frozen=True):
    """Both ends included. It holds whole numbers if its ends are."""

    low: int | float
    high: int | float
    log: bool = False


Domain = Value | list[Value] | Range


class Space(BaseModel, frozen=True):
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    pruning: Literal["asha", "strict", "none"] = "asha"
    settings: dict[str, Domain]  # for every method that does not give its own
    methods: dict[str, dict[str, Domain]]
    code: dict[str, MethodCode] = {}  # of the methods that are users' own
    # Points to try after the defaults, in order. Each names its `method`.
    start: list[dict[str, Value]] = []
    started_from: str | None = None  # the sweep whose best trials lead those points
    encoders: tuple[PretrainedIdentity, ...] = ()  # as they were when a sweep began
    # A preset's keys that the user has not set, and whose lists are fitted to the pack.
    adaptable: tuple[str, ...] = Field(default=(), exclude=True, repr=False)
    is_own_file: bool = Field(default=False, exclude=True, repr=False)  # just read, and no preset
    trials: int = Field(default=0, exclude=True, repr=False)  # by default, if its file says
    # A preset, as it was before each change.
    former: "tuple[Space, ...]" = Field(default=(), exclude=True, repr=False)

    def domains(self, method: str) -> dict[str, Domain]:
        return self.settings | self.methods[method]

    def searched(self, method: str) -> dict[str, list[Value] | Range]:
        domains = self.domains(method).items()
        return {key: domain for key, domain in domains if isinstance(domain, list | Range)}

    def fixed(self, method: str) -> dict[str, Value]:
        domains = self.domains(method).items()
        return {key: domain for key, domain in domains if not isinstance(domain, list | Range)}

    def with_fixed(self, values: Mapping[str, Value]) -> Self:
        """A copy in which these shared keys have these values for every method."""
        methods = {
            method: {key: domain for key, domain in own.items() if key not in values}
            for method, own in self.methods.items()
        }
        return self.model_copy(update={"settings": {**self.settings, **values}, "methods": methods})

    @property
    def is_pretrained(self) -> bool:
        """Whether all of its trials are on pretrained encoders."""
        encoders = (extremes(self.domains(method).get("encoder", "")) for method in self.methods)
        return all(is_pretrained(name) for names in encoders for name in names)

    @property
    def tuned_depths(self) -> tuple[int, ...]:
        """The numbers of blocks that it lists for tuning, the fewest first."""
        domains = (self.domains(method).get("tune_blocks", 0) for method in self.methods)
        listed = (each for d in domains if not isinstance(d, Range) for each in extremes(d))
        return tuple(sorted({each for each in listed if isinstance(each, int) and each}))

    def grid(self, method: str) -> list[dict[str, Value]]:
        """Every combination of a method's choices."""
        searched = self.searched(method)
        points = itertools.product(*map(extremes, searched.values()))
        return [dict(zip(searched, point, strict=True)) for point in points]

    def grid_size(self) -> int:
        return sum(
            math.prod(len(extremes(domain)) for domain in self.searched(method).values())
            for method in self.methods
        )


def extremes(domain: Domain) -> list[Value]:
    """The values to check: every choice, or both ends."""
    if isinstance(domain, Range):
        return [domain.low, domain.high]
    return domain if isinstance(domain, list) else [domain]


def is_ordered(choices: list[Value]) -> bool:
    return not any(isinstance(choice, bool | str) for choice in choices)


def nearest(domain: list[Value] | Range, wanted: Value) -> Value:
    """`wanted` if the domain holds it, or else the closest thing that it does hold."""
    if isinstance(wanted, str) and (isinstance(domain, Range) or is_ordered(domain)):
        return extremes(domain)[-1]  # `all`
    if isinstance(domain, Range):
        assert not isinstance(wanted, str)
        return min(max(wanted, domain.low), domain.high)
    if is_ordered(domain):
        return min(domain, key=lambda choice: abs(float(choice) - float(wanted)))
    return wanted if wanted in domain else domain[0]
