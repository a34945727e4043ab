"""Typed settings that can be read from what people type."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from .errors import InputError, suggest

Value = bool | int | float | str

_NONE = {"none", "null", "~", "off", "no", "false"}


class Settings(BaseModel):
    """A frozen group of flat keys. Each field is a key of `--set`, of YAML and of MLflow."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def coerce(cls, key: str, value: Value) -> Value:
        """Convert one value to its field's type. `1e-4`, `CPT` and `None` are all understood."""
        if key not in cls.model_fields:
            raise InputError(f"Unknown setting {key!r}. {suggest(key, cls.model_fields)}")
        annotation = cls.model_fields[key].annotation
        if isinstance(value, str):
            value = value.strip()
            if annotation is int and re.fullmatch(r"\d{1,9}(\.\d+)?[eE]\+?0?\d", value):
                value = float(value)  # as in episodes=2e4
            elif get_origin(annotation) is Literal:
                choices = {_word(str(choice)): choice for choice in get_args(annotation)}
                word = _word(value)
                value = choices.get(word, choices.get("none", value) if word in _NONE else value)
        try:
            return _adapter(cls, key).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{key}={value} is not valid: {describe_problem(error)}.") from None

    @classmethod
    def from_stored(cls, values: Mapping[str, Value]) -> Self:
        """Read the group from stored keys, and ignore any key that it does not have."""
        return cls.parse({key: value for key, value in values.items() if key in cls.model_fields})

    @classmethod
    def parse(cls, values: Mapping[str, Value]) -> Self:
        """Read the group from keys as people type them, or raise InputError."""
        try:
            return cls(**{key: cls.coerce(key, value) for key, value in values.items()})
        except ValidationError as error:
            raise InputError(
                f"These settings do not go together: {describe_problem(error)}."
            ) from None


def _word(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.lower())


@cache
def _adapter(kind: type[Settings], key: str) -> TypeAdapter[Value]:
    field = kind.model_fields[key]
    constrained: Any = Annotated[field.annotation, key, *field.metadata]
    return TypeAdapter(constrained, config=ConfigDict(allow_inf_nan=False))


def describe_problem(error: ValidationError) -> str:
    """Word a validation's first error as the end of a sentence."""
    return error.errors()[0]["msg"].replace("Input should", "it must").removeprefix("Value error, ")
