"""What every command's result can do: become JSON, text, HTML or a data frame."""

from collections.abc import Callable, Iterator, Sequence, ValuesView
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ..reporting.console import as_html, plain_text
from ..reporting.tables import printable, table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """It has the fields of the command's `--json` as attributes, and prints as the command does."""

    _text: Sequence[RenderableType] = field(default=(), compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Give what `--json` prints."""
        return _plain(self)

    def to_pandas(self) -> "pd.DataFrame":
        """Give a row for each trial, prediction or the like. A single score is one row."""
        import pandas as pd

        return pd.DataFrame(self._rows())

    def describe(self) -> Sequence[RenderableType]:
        """Give what the command prints."""
        return self._text

    def _rows(self) -> list[dict[str, Any]]:
        return [self._scalars()]

    def _scalars(self) -> dict[str, Any]:
        return {
            k: value for k, value in self.to_dict().items() if not isinstance(value, dict | list)
        }

    def __repr__(self) -> str:
        return plain_text(*self.describe())

    def _repr_html_(self) -> str:
        parts = list(self.describe())
        if not any(isinstance(part, Table) for part in parts):
            parts.append(listed := table({"field": "left", "value": "left"}))
            for name, value in self._scalars().items():
                text = f"{value:.4g}" if isinstance(value, float) else printable(str(value))
                listed.add_row(name, Text(text))
        return as_html(parts)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        names = (each.name for each in fields(value) if not each.name.startswith("_"))
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, BaseModel):
        return value.model_dump()
    return list(map(_plain, value)) if isinstance(value, list | Iterator | ValuesView) else value


@contextmanager
def result_on_error(result: Callable[[Any], Result]) -> Iterator[None]:
    """Attach a result to any error, for work that may fail after there is something to show.

    `result` is called with the one that the error has already, or with None.
    """
    try:
        yield
    except BaseException as error:
        vars(error)["result"] = result(getattr(error, "result", None))
        raise
