"""Predictions as a table, CSV or JSON, written one at a time."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, TextIO

from rich.cells import cell_len, set_cell_size

from .tables import printable, spreadsheet_text

if TYPE_CHECKING:
    from ...models.labelling import Prediction


def write_table(found: Iterable["Prediction"], classes: Sequence[str], out: TextIO) -> None:
    """The path comes last, so that no row has to wait for the widest."""
    width = max(cell_len(printable(name)) for name in ("label", *classes))
    print(f"{'label':{width}}  probability  image", file=out)
    for one in found:
        label, chance = set_cell_size(printable(one.label), width), one.scores[one.label]
        print(f"{label}  {chance:11.1%}  {printable(str(one.image))}", file=out)


def write_csv(found: Iterable["Prediction"], classes: Sequence[str], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(
        ["image", "label", "probability", *(spreadsheet_text(f"p({name})") for name in classes)]
    )
    for one in found:
        chances = (one.scores[name] for name in (one.label, *classes))
        writer.writerow(
            [
                spreadsheet_text(str(one.image)),
                spreadsheet_text(one.label),
                *(f"{p:.6g}" for p in chances),
            ]
        )


def write_json(found: Iterable["Prediction"], unreadable: list[str], out: TextIO) -> None:
    """`unreadable` fills as `found` is read."""
    out.write('{"predictions": [')
    for place, one in enumerate(found):
        out.write(f"{',' * bool(place)}\n {json.dumps(asdict(one))}")
    out.write(f'\n], "unreadable": {json.dumps(unreadable)}}}\n')
