"""Reading a space's `start` section: its points, and the methods that each one is for."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..models.errors import InputError
from ..models.methods.base import Method
from ..models.paper_rows import ROWS
from ..models.registry import find_method
from ..models.settings import Value
from ..pipeline.training.config import group_of, has_setting, with_our_keys
from .documents import as_mapping, as_scalar
from .space import Space

Methods = list[type[Method]]


def read_start(
    given: Any, methods: Methods, listed: Methods, folder: Path
) -> list[dict[str, Value]]:
    """`methods` are those to be searched, and `listed` those that have a section."""
    if not isinstance(given, list):
        raise InputError("start must be a list of points, such as `- {lr: 0.002}`.")
    points = []
    for entry in given:
        values = {key: as_scalar(key, value) for key, value in as_mapping(entry, "start").items()}
        if "method" in values:
            kinds = _named(str(values.pop("method")), methods, listed, folder)
        else:
            # If none has all its keys, the first is kept, for the error or the note that follows.
            takers = [kind for kind in (*methods, *listed) if _has_all(kind, values)]
            kinds = [kind for kind in methods if kind in takers] or (takers or methods)[:1]
        points += [_point(kind, values) for kind in kinds]
    return points


def with_lent_point(preset: Space, listed: Collection[str]) -> Space:
    """A method that the preset does not know starts from the shared keys of its first point."""
    known = {*listed, *(point["method"] for point in preset.start)}
    shared = {key: value for key, value in preset.start[0].items() if key in preset.settings}
    lent = [{"method": name, **shared} for name in preset.methods if name not in known]
    return preset.model_copy(update={"start": [*preset.start, *lent]})


def _named(name: str, methods: Methods, listed: Methods, folder: Path) -> Methods:
    """A paper's row with no section takes its method's points, as it does its section."""
    known = (method for method in (*listed, *methods) if method.name == name.lower())
    kind = next(known, None) or find_method(name, folder)
    rows = [m for m in methods if m.name in ROWS and not m.method_code and m not in listed]
    heirs = [row for row in rows if ROWS[row.name].method == kind.name]
    return [method for method in methods if method is kind or method in heirs] or [kind]


def _has_all(kind: type[Method], values: Mapping[str, Value]) -> bool:
    return all(has_setting(kind, key) for key in with_our_keys(values, [kind]))


def _point(kind: type[Method], values: Mapping[str, Value]) -> dict[str, Value]:
    values = with_our_keys(values, [kind])
    return {"method": kind.name} | {k: group_of(k, kind).coerce(k, v) for k, v in values.items()}
