"""Checking and reading a public function's arguments, as the command line does its options."""

import inspect
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache, wraps
from tempfile import gettempdir
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from ...models.errors import (
    FREE_SPACE,
    PATH_ERRORS,
    FewsweepError,
    InputError,
    StorageError,
    is_full_disk,
    is_out_of_memory,
)
from ...models.settings import describe_problem
from ..environment import library_settings
from ..workspace import MAX_SEEDS

P = ParamSpec("P")
T = TypeVar("T")

Location = str | os.PathLike[str]  # a path or, where the manual says so, a URI
Count = Annotated[int, Field(ge=1)]
TwoOrMore = Annotated[int, Field(ge=2)]
Index = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, le=1)]
SeedCount = Annotated[int, Field(ge=2, le=MAX_SEEDS)]
Duration = str | timedelta  # a number of seconds becomes a timedelta
GivenSettings = Mapping[str, Any]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)\s*(s(?:ec|econds?)?|m(?:in|inutes?)?|h(?:ours?)?|d(?:ays?)?)\s*"


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check the arguments against their annotations."""
    signature = inspect.signature(function)

    @cache
    def adapter(name: str) -> TypeAdapter[Any]:
        annotation = signature.parameters[name].annotation
        annotation = Any if annotation is inspect.Parameter.empty else annotation  # `self`
        return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))

    def valid(name: str, value: object) -> object:
        try:
            return adapter(name).validate_python(value)
        except ValidationError as error:
            if value is None or isinstance(value, str | int | float):
                problem = f"{name}={value!r} is not valid: {describe_problem(error)}"
            else:
                problem = f"{name} cannot be a {type(value).__name__}"
            raise InputError(f"{problem}. See help(fewsweep.{function.__qualname__}).") from None

    def bound(*arguments: object, **keywords: object) -> inspect.BoundArguments:
        try:
            return signature.bind(*arguments, **keywords)
        except TypeError as error:
            is_setting = "settings" in signature.parameters and "unexpected" in str(error)
            hint = ". A setting goes in settings={...}." if is_setting else ""
            raise TypeError(f"{function.__name__}() {error}{hint}") from None

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        given = bound(*arguments, **keywords)
        for name, value in given.arguments.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                given.arguments[name] = tuple(valid(name, each) for each in value)
            else:
                given.arguments[name] = valid(name, value)
        return function(*given.args, **given.kwargs)

    return call


def public(function: Callable[P, T]) -> Callable[P, T]:
    """A command: its arguments are `checked`, and any bad input is raised as `InputError`."""
    function = checked(function)

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            with library_settings():
                return function(*arguments, **keywords)
        except PATH_ERRORS as error:
            raise InputError(str(error)) from error
        except Exception as error:
            if explained := _as_lack_of_room(error):
                raise explained from error
            raise

    return call


def _as_lack_of_room(error: Exception) -> FewsweepError | None:
    """A full disk or memory can surface in any library, as an error of any kind."""
    if is_full_disk(error) and not isinstance(error, StorageError):
        where = getattr(error, "filename", None) or f"the workspace, the output or {gettempdir()}"
        return StorageError(f"No space is left on the disk of {where}. {FREE_SPACE}")
    if is_out_of_memory(error) and not isinstance(error, FewsweepError):
        return FewsweepError("Out of memory. Use smaller episodes, or a smaller --size.")
    return None


def location_text(location: Location | None) -> str | None:
    return None if location is None else os.fspath(location)


def as_texts(given: Iterable[Location | Sequence[Location]]) -> list[str]:
    """Names or paths, given as several arguments or as a list."""
    lists = ([item] if isinstance(item, str | os.PathLike) else item for item in given)
    return [os.fspath(each) for items in lists for each in items]


def read_settings(settings: GivenSettings | None) -> dict[str, Any]:
    """With values as text, so that each is read as it would be in `--set` or in a space."""
    return {k.strip().lower().replace("-", "_"): _as_text(v) for k, v in (settings or {}).items()}


def _as_text(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_text(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(_as_text, value))
    return str(value)


def parse_duration(text: str) -> float:
    if not re.fullmatch(f"(?:{_SPAN})+", text.lower()):
        raise InputError(f"--time-budget {text} needs a number and a unit: 45s, 90m, 1h30m or 2d.")
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_SPAN, text.lower()))


def deadline_after(budget: Duration | None) -> float | None:
    """When a time budget that starts now is spent, by time.monotonic."""
    if budget is None:
        return None
    seconds = budget.total_seconds() if isinstance(budget, timedelta) else parse_duration(budget)
    return time.monotonic() + seconds
