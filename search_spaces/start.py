"""Reading a space's `start` section: its points, and the methods that each one is for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..models.errors import InputError
from ..models.methods.base import Method
from ..models.paper_rows import ROWS
from ..models.registry import find_method
from ..models.settings import Value
from ..pipeline.training.config import group_of, has_setting, with_our_keys
from .documents import as_mapping, as_scalar

Methods = list[type[Method]]


def read_start(
    given: Any, methods: Methods, listed: Methods, folder: Path
) -> list[dict[str, Value]]:
    """`methods` are those to be searched, and `listed` those that have a section."""
    if not isinstance(given, list):
        raise InputError("start must be a list of points, such as `- {lr: 0.002}`.")
    entries = [{k: as_scalar(k, v) for k, v in as_mapping(e, "start").items()} for e in given]
    named = [
        _named(str(entry.pop("method")), methods, listed, folder) if "method" in entry else []
        for entry in entries
    ]
    others = [method for method in methods if not any(method in kinds for kinds in named)]
    points = []
    for entry, kinds in zip(entries, named, strict=True):
        owners = kinds or [*methods, *listed]
        values = with_our_keys(entry, owners)
        for key in values:
            if not any(has_setting(owner, key) for owner in owners):
                group_of(key, owners[0])
        points += [_point(kind, values) for kind in kinds or others]
    return points


def _named(name: str, methods: Methods, listed: Methods, folder: Path) -> Methods:
    """A paper's row with no section takes its method's points, as it does its section."""
    known = (method for method in (*listed, *methods) if method.name == name.lower())
    kind = next(known, None) or find_method(name, folder)
    rows = [m for m in methods if m.name in ROWS and not m.method_code and m not in listed]
    heirs = [row for row in rows if ROWS[row.name].method == kind.name]
    return [method for method in methods if method is kind or method in heirs] or [kind]


def _point(kind: type[Method], values: Mapping[str, Value]) -> dict[str, Value]:
    own = {k: group_of(k, kind).coerce(k, v) for k, v in values.items() if has_setting(kind, k)}
    return {"method": kind.name} | own
