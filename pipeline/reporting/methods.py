"""What `fewsweep methods` shows."""

from collections.abc import Sequence
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ...models.encoders import ENCODERS
from ...models.network import checked_network
from ...models.probes import ignores_encoder_setting
from ...models.registry import ROWS, find_method
from ...models.settings import Value
from ..training.config import TrialConfig
from .tables import settings_text, table


class MethodInfo(BaseModel):
    name: str
    description: str
    parameters: int
    settings: dict[str, Value]  # the defaults
    choices: dict[str, list[str]]


def method_info(name: str, size: int) -> MethodInfo:
    kind = find_method(name)
    config = TrialConfig.parse({"method": kind.name}, kind.method_code)
    choices = {"encoder": [*ENCODERS, "timm:NAME", "hf:NAME"]}
    for key, field in kind.model_fields.items():
        if get_origin(field.annotation) is Literal:
            choices[key] = [str(choice) for choice in get_args(field.annotation)]
        elif field.annotation is bool:
            choices[key] = ["true", "false"]
    network = checked_network(config.method, size, config.task.usual_way)
    if is_ignored := ignores_encoder_setting(config.method):
        del choices["encoder"]
    return MethodInfo(
        name=kind.name,
        description=(kind.__doc__ or "").strip().partition("\n")[0],
        parameters=network.parameter_count(),
        settings=config.method.model_dump(exclude={"encoder"} if is_ignored else None),
        choices=choices,
    )


def describe_methods(
    methods: Sequence[MethodInfo], paper_rows: Sequence[MethodInfo], size: int
) -> list[RenderableType]:
    """Describe each method with its defaults, and list the papers' rows."""
    parts: list[RenderableType] = []
    for entry in methods:
        details = Text(f"{entry.description}\n").append(settings_text(entry.settings), "dim")
        parts += [_heading(entry, size), Padding(details, (0, 0, 0, 2), expand=False), ""]
    rows = table(
        {"row": "left", "parameters": "right", "is the same as": "left"}, wrap="is the same as"
    )
    for entry in paper_rows:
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


def describe_choices(methods: Sequence[MethodInfo], size: int) -> list[RenderableType]:
    """List each setting of these methods, with its default and its choices."""
    parts: list[RenderableType] = []
    for entry in methods:
        settings = table({"setting": "left", "default": "left", "choices": "left"}, wrap="choices")
        for key, value in entry.settings.items():
            default = settings_text({key: value}).partition("=")[2]
            settings.add_row(Text(key), Text(default), Text(", ".join(entry.choices.get(key, []))))
        parts += ["", _heading(entry, size), entry.description, settings]
    return parts[1:]


def _heading(entry: MethodInfo, size: int) -> Text:
    return Text.assemble((entry.name, "bold"), f": {entry.parameters:,} parameters at {size} px")
