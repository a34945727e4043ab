"""The file from which a comparison's final runs are trained again."""

import json
import os
from pathlib import Path

import yaml

from ...models.errors import Damaged, InputError
from ...models.files import parse_versioned
from .records import Design

REPEAT_FILE = "repeat.yaml"

_MAX_BYTES = 20_000_000
_FORMAT = f"format: {Design.model_fields['format'].default}"
_HEADER = "# `fewsweep compare THIS_FILE --name NAME --out DIR` trains the final runs again.\n"


def is_repeat_file(path: Path) -> bool:
    with path.open("rb") as file:
        return _FORMAT.encode() in file.read(_MAX_BYTES)


def repeat_file(design: Design, folder: Path) -> str:
    """For writing into `folder`. It names no path of this machine but the way to the packs."""
    fields = design.model_dump(mode="json", include=set(Design.model_fields), exclude_none=True)
    for pack in fields["packs"].values():
        if "://" not in pack["location"]:
            pack["location"] = os.path.relpath(pack["location"], folder)
    return _HEADER + yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def read_repeat_file(path: Path) -> Design:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"it is over {_MAX_BYTES:,} bytes, the limit for a repeat file.")
    text = json.dumps(yaml.safe_load(path.read_bytes()), default=str)
    design = parse_versioned(Design, text, path.name)
    named = {cell.pack for cell in design.cells} | {n for pair in design.transfer for n in pair}
    chosen = (
        (cell, params)
        for cell in design.cells
        for params in ((cell.choice.tuned, cell.choice.untuned) if cell.choice else ())
    )
    if (
        not named <= design.packs.keys()
        or not all(cell.choice or cell.failure for cell in design.cells)
        or any((p.get("method"), p.get("shot")) != (c.method, c.shot) for c, p in chosen)
    ):
        raise Damaged("its cells do not agree with its packs or their settings. Restore it.")
    return design


def pack_places(location: str, folder: Path) -> list[str]:
    """Where a pack is looked for, since a repeat file is made to be passed on."""
    if "://" in location:
        return [location]
    return [
        str(each) for each in (folder / location, folder / Path(location).name, Path(location).name)
    ]
