"""Checking and reading a public function's arguments, as the command line does its options."""

import inspect
import os
import re
import shlex
import textwrap
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, wraps
from tempfile import gettempdir
from typing import Annotated, Any, ForwardRef, ParamSpec, TypeVar, get_args

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from ...models.errors import (
    FREE_SPACE,
    PATH_ERRORS,
    FewsweepError,
    InputError,
    StorageError,
    TooSmall,
    is_full_disk,
    is_out_of_gpu_memory,
    is_out_of_memory,
    mlflow_refusal,
)
from ...models.settings import describe_problem
from ..environment import library_settings
from .options import Location, Locations, declared, flag, option_of

P = ParamSpec("P")
T = TypeVar("T")

# The outermost command that is running, with its arguments.
_call: ContextVar[tuple[str, inspect.BoundArguments] | None] = ContextVar("call", default=None)

_LESS_MEMORY = "Training needs less with a lower train_queries, or a smaller --size."
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?)\s*(s(?:ec|econds?)?|m(?:in|inutes?)?|h(?:ours?)?|d(?:ays?)?)\s*"


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Check a function's arguments against their options, and describe them in its docstring."""
    signature = declared(function)

    @cache
    def adapter(name: str) -> TypeAdapter[Any]:
        annotation = signature.parameters[name].annotation
        if not get_args(annotation) or _holds_images(annotation):
            return TypeAdapter(Any)
        option = option_of(annotation)
        limited: Any = Annotated[
            get_args(annotation)[0], Field(ge=option.min, gt=option.above, le=option.max)
        ]
        return TypeAdapter(limited, config=ConfigDict(arbitrary_types_allowed=True))

    def valid(name: str, value: object) -> object:
        try:
            return adapter(name).validate_python(value)
        except ValidationError as error:
            if value is None or isinstance(value, str | int | float):
                problem = f"{name}={value!r} is not valid: {describe_problem(error)}"
            else:
                problem = f"{name} cannot be a {type(value).__name__}"
            raise InputError(f"{problem}. See help(fewsweep.{function.__qualname__}).") from None

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            given = signature.bind(*arguments, **keywords)
        except TypeError as error:
            is_setting = "settings" in signature.parameters and "unexpected" in str(error)
            hint = ". A setting goes in settings={...}." if is_setting else ""
            raise TypeError(f"{function.__name__}() {error}{hint}") from None
        for name, value in given.arguments.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                given.arguments[name] = tuple(valid(name, each) for each in value)
            else:
                given.arguments[name] = valid(name, value)
        given.apply_defaults()
        token = _call.set(_call.get() or (function.__qualname__, given))
        try:
            return function(*given.args, **given.kwargs)
        except TooSmall as error:
            if not error.settings:
                raise
            lowered = {"settings": read_settings(given.arguments["settings"]) | error.settings}
            command = shlex.join([*command_line(without=lowered), *option_words(lowered)])
            raise InputError(f"{error}\n  {command}") from None
        finally:
            _call.reset(token)

    # What `help` shows has the types alone, since the docstring has the rest.
    plain = (
        p.replace(annotation=[*get_args(p.annotation), p.empty][0])
        for p in signature.parameters.values()
    )
    vars(call)["__signature__"] = signature.replace(parameters=list(plain))
    call.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{_described(signature)}"
    return call


def _holds_images(annotation: object) -> bool:
    return any(isinstance(kind, ForwardRef) for kind in get_args(annotation)[:1])


def _described(signature: inspect.Signature) -> str:
    options = {
        n: option_of(p.annotation)
        for n, p in signature.parameters.items()
        if get_args(p.annotation)
    }
    lines = (f"{name}: {option.help} {option.in_python}" for name, option in options.items())
    return "\n".join(
        textwrap.fill(line, 96, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines
    )


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function a command: its arguments are `checked`, and bad input is an `InputError`."""
    options = declared(function).parameters
    is_sweep = "gpus_per_trial" in options and "device" not in options
    function = checked(function)

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        with explaining_errors(is_sweep), library_settings():
            return function(*arguments, **keywords)

    return call


@contextmanager
def explaining_errors(is_sweep: bool = False) -> Iterator[None]:
    """Replace the libraries' errors that a user can mend with ones that say how."""
    try:
        yield
    except Exception as error:
        if explained := _explained(error, "--gpus-per-trial 0" if is_sweep else "--device cpu"):
            explained.result = getattr(error, "result", None)
            raise explained from error
        raise


def command_line(without: Collection[str]) -> list[str]:
    """Spell the running command as the user would type it, without some of its options."""
    name, given = _call.get() or ("", inspect.Signature().bind())
    paths, options = [], {}
    for key, value in given.arguments.items():
        parameter = given.signature.parameters[key]
        is_path = isinstance(value, str | os.PathLike)
        if not is_path and _holds_images(parameter.annotation):
            continue
        # A method may take by position what its command takes as an option.
        is_methods_option = "." in name and parameter.default is not parameter.empty
        if parameter.kind is parameter.KEYWORD_ONLY or is_methods_option:
            if key not in without and value != parameter.default:
                options[key] = (
                    f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else value
                )
        elif is_path:
            paths.append(os.fspath(value))
    return ["fewsweep", *re.split("[._]", name.lower()), *paths, *option_words(options)]


def option_words(options: Mapping[str, object]) -> list[str]:
    """Spell keywords as the command line does. None and False are left out."""
    words: list[str] = []
    for key, value in options.items():
        if isinstance(value, Mapping):
            value = [f"{k}={each}" for k, each in value.items()]
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is True:
                words.append(flag(key))
            elif each is not None and each is not False:
                words += [
                    flag(key),
                    os.fspath(each) if isinstance(each, os.PathLike) else str(each),
                ]
    return words


def _explained(error: Exception, cpu_option: str) -> FewsweepError | None:
    if isinstance(error, PATH_ERRORS):
        return InputError(str(error))
    if is_full_disk(error) and not isinstance(error, StorageError):
        where = getattr(error, "filename", None) or f"the workspace, the output or {gettempdir()}"
        return StorageError(f"No space is left on the disk of {where}. {FREE_SPACE}")
    if refusal := mlflow_refusal(error):
        return InputError(refusal)
    if isinstance(error, FewsweepError):
        return None
    if is_out_of_gpu_memory(error):
        return FewsweepError(
            f"The GPU is out of memory. Stop other programs that use it, or give {cpu_option}. "
            f"{_LESS_MEMORY}"
        )
    if is_out_of_memory(error):
        return FewsweepError(f"This machine is out of memory. {_LESS_MEMORY}")
    from ...models.method_files import own_device_fault  # late, since it loads PyTorch

    fault = own_device_fault(error)
    return InputError(f"{fault} Or give {cpu_option}.") if fault else None


def location_text(location: Location | None) -> str | None:
    return None if location is None else os.fspath(location)


def as_texts(given: Iterable[Locations]) -> list[str]:
    """List names or paths that were given as several arguments or as a list."""
    lists = ([item] if isinstance(item, str | os.PathLike) else item for item in given)
    return [os.fspath(each) for items in lists for each in items]


def read_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Turn each value into text, so that it is read as it would be in `--set` or in a space."""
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


def deadline_after(budget: str | timedelta | None) -> float | None:
    """Give the time, by `time.monotonic`, at which a budget that starts now is spent."""
    if budget is None:
        return None
    seconds = budget.total_seconds() if isinstance(budget, timedelta) else parse_duration(budget)
    return time.monotonic() + seconds
