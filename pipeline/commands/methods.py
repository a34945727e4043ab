"""`methods`."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from ...models.errors import InputError
from ...models.images import require_size
from ...models.registry import METHODS, ROWS
from ..reporting.methods import MethodInfo, describe_choices, describe_methods, method_info
from . import options as opt
from .arguments import as_texts, public
from .options import Option
from .result import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class MethodsResult(Result):
    size: int  # the input size at which parameters are counted
    methods: list[MethodInfo]
    rows: list[MethodInfo]  # the papers' rows

    def _rows(self) -> list[dict[str, Any]]:
        return [each.model_dump() for each in (*self.methods, *self.rows)]


@public
def methods(
    *names: Annotated[
        opt.Locations, Option("Methods, rows or files to show with their choices.", "[METHOD]...")
    ],
    size: opt.Size = 84,
    workspace: opt.UnusedWorkspace = None,
) -> MethodsResult:
    """List the methods and the papers' rows, with their settings and sizes."""
    require_size(size)
    named = as_texts(names)
    found = [method_info(name, size) for name in named] or _those_that_fit(METHODS, size)
    rows = [] if named else _those_that_fit(ROWS, size)
    text = describe_choices(found, size) if named else describe_methods(found, rows, size)
    return MethodsResult(size=size, methods=found, rows=rows, _text=text)


def _those_that_fit(names: Iterable[str], size: int) -> list[MethodInfo]:
    found = []
    for name in names:
        try:
            found.append(method_info(name, size))
        except InputError as error:
            log.warning("%s is left out. %s", name, error)
    return found
