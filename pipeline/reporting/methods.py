"""What `fewsweep methods` shows."""

from collections.abc import Sequence
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ...models.encoders import ENCODERS
from ...models.methods.base import Method
from ...models.network import checked_network
from ...models.registry import METHODS, find_method
from ...models.rows import ROWS
from ...models.settings import Value
from ..training.config import TrialConfig
from .tables import settings_text, table


class Entry(BaseModel):
    name: str
    description: str
    parameters: int
    settings: dict[str, Value]  # the defaults
    choices: dict[str, list[str]]


class Catalogue(BaseModel):
    size: int
    methods: list[Entry]
    rows: list[Entry]


def catalogue(names: Sequence[str], size: int) -> Catalogue:
    """Of the methods named, or else of all methods and rows."""
    return Catalogue(
        size=size,
        methods=[_entry(find_method(name), size) for name in names or METHODS],
        rows=[] if names else [_entry(find_method(name), size) for name in ROWS],
    )


def _entry(kind: type[Method], size: int) -> Entry:
    config = TrialConfig.parse({"method": kind.name}, kind.method_code)
    choices = {"encoder": [*ENCODERS, "timm:NAME", "hf:NAME"]}
    for key, field in kind.model_fields.items():
        if get_origin(field.annotation) is Literal:
            choices[key] = [str(choice) for choice in get_args(field.annotation)]
        elif field.annotation is bool:
            choices[key] = ["true", "false"]
    return Entry(
        name=kind.name,
        description=(kind.__doc__ or "").strip().partition("\n")[0],
        parameters=checked_network(config.method, size, config.recipe.way).parameter_count(),
        settings=config.method.model_dump(),
        choices=choices,
    )


def describe_catalogue(found: Catalogue) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for entry in found.methods:
        details = Text(f"{entry.description}\n").append(settings_text(entry.settings), "dim")
        parts += [_heading(entry, found.size), Padding(details, (0, 0, 0, 2), expand=False), ""]
    rows = table(
        {"row": "left", "parameters": "right", "is the same as": "left"}, wrap="is the same as"
    )
    for entry in found.rows:
        row = ROWS[entry.name]
        same = settings_text({"method": row.method, **row.settings})
        rows.add_row(entry.name, f"{entry.parameters:,}", same)
    return [
        *parts,
        "The papers' rows can be named as methods too:",
        rows,
        "",
        "`fewsweep methods NAME` shows the choices of each setting.",
    ]


def describe_entries(found: Catalogue) -> list[RenderableType]:
    parts: list[RenderableType] = []
    for entry in found.methods:
        settings = table({"setting": "left", "default": "left", "choices": "left"}, wrap="choices")
        for key, value in entry.settings.items():
            default = settings_text({key: value}).partition("=")[2]
            settings.add_row(Text(key), Text(default), Text(", ".join(entry.choices.get(key, []))))
        parts += ["", _heading(entry, found.size), entry.description, settings]
    return parts[1:]


def _heading(entry: Entry, size: int) -> Text:
    return Text.assemble((entry.name, "bold"), f": {entry.parameters:,} parameters at {size} px")
