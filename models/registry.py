"""The table of methods."""

from .errors import InputError, suggest
from .methods.base import Method
from .methods.lrpabn import LRPABN
from .methods.ndpnet import NDPNet

METHODS: dict[str, type[Method]] = {method.name: method for method in (LRPABN, NDPNet)}


def find_method(name: str) -> type[Method]:
    key = name.strip().lower()
    if key not in METHODS:
        raise InputError(f"Unknown method {name!r}. {suggest(key, METHODS)}")
    return METHODS[key]
