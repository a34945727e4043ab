"""Predictions as a table, CSV, JSON or a page, written as they arrive."""

import csv
import heapq
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import RenderableType
from rich.text import Text

from ...models.images import ImageSource, thumbnail
from ..data.destinations import PageDestination
from ..deployment.labelling import Explained, Labeller, Prediction, UnreadableQueries
from .tables import printable, render_page, spreadsheet_text, table

_MAX_DESCRIBED = 50
_JUDGED = ("known", "familiarity", "nearest")

MAX_QUERIES = 500  # known ones, and as many unknown: a stranger's probability can be high
_FEWEST_CLASSES, _MOST_CLASSES = 3, 10  # beside each query


@dataclass(frozen=True)
class Columns:
    """The columns of a table of predictions."""

    classes: Sequence[str]
    judged: bool  # whether it has `known`, `familiarity` and `nearest`
    top: int

    @property
    def ranks(self) -> range:
        """The runners-up's ranks, which start at 2."""
        return range(2, min(self.top, len(self.classes)) + 1)

    def headings(self) -> list[str]:
        judged = _JUDGED if self.judged else ()
        ranked = [f"{what}_{rank}" for rank in self.ranks for what in ("label", "probability")]
        chances = [f"p({name})" for name in self.classes]
        return ["image", "label", "probability", *judged, *ranked, *chances]

    def cells(self, one: Prediction) -> list[Any]:
        judged = [one.known, one.familiarity, one.nearest] if self.judged else []
        ranked = [cell for name in one.top[1:] for cell in (name, one.scores[name])]
        return [one.image, one.label, one.scores[one.label], *judged, *ranked, *one.scores.values()]


def write_table(found: Iterable[Prediction], columns: Columns, out: TextIO) -> None:
    """Write a line for each prediction. Paths come last, so no line waits for the longest."""
    width = max(cell_len(printable(name)) for name in ("label", *columns.classes))

    def start(one: Prediction, name: str) -> str:
        return f"{set_cell_size(printable(name), width)}  {one.scores[name]:11.1%}"

    middle, last = ("  known  familiarity", " ~ nearest example") if columns.judged else ("", "")
    print(f"{'label':{width}}  probability{middle}  image{last}", file=out)
    known: Counter[bool] = Counter()
    for one in found:
        known[one.known] += 1
        if columns.judged:
            middle = f"  {_yes_or_no(one.known):5}  {one.familiarity:11.1%}"
            last = f" ~ {one.nearest}"
        print(f"{start(one, one.label)}{middle}  {printable(f'{one.image}{last}')}", file=out)
        for name in one.top[1:]:
            print(f"{start(one, name)}  (runner-up)", file=out)
    if columns.judged and known[False]:
        share = f"{known[False]:,} of {known.total():,}"
        print(f"Unknown: {share}. Their label is only the nearest class.", file=out)


def write_csv(found: Iterable[Prediction], columns: Columns, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, columns.headings()))
    for one in found:
        writer.writerow(
            f"{cell:.6g}" if isinstance(cell, float) else spreadsheet_text(str(cell))
            for cell in columns.cells(one)
        )


def _yes_or_no(known: bool) -> str:
    return "yes" if known else "no"


def write_json(found: Iterable[Prediction], unreadable: Collection[str], out: TextIO) -> None:
    """Write the predictions as JSON, and then `unreadable`, which fills as `found` is read."""
    out.write('{"predictions": [')
    try:
        for place, one in enumerate(found):
            out.write((",\n " if place else "\n ") + json.dumps(asdict(one)))
    except UnreadableQueries:
        _end_json(unreadable, out)
        raise
    _end_json(unreadable, out)


def _end_json(unreadable: Collection[str], out: TextIO) -> None:
    out.write(f'\n], "unreadable": {json.dumps(list(unreadable))}}}\n')


def describe_predictions(
    found: Sequence[tuple[int, Prediction]], columns: Columns
) -> list[RenderableType]:
    """Make a table for Python's results. Each prediction comes with its query's place, from 0."""
    headings = ["label", "probability", *(_JUDGED if columns.judged else ())]
    headings += ["runners-up", "image"] if columns.ranks else ["image"]
    made = table(
        {h: "right" if h in ("probability", "familiarity") else "left" for h in headings},
        wrap="image",
    )
    for place, one in found[:_MAX_DESCRIBED]:
        cells = {
            "label": str(one.label),
            "probability": f"{one.scores[one.label]:.1%}",
            "known": _yes_or_no(one.known),
            "familiarity": f"{one.familiarity:.1%}",
            "nearest": "/".join(Path(one.nearest or "").parts[-2:]),
            "runners-up": ", ".join(f"{name} {one.scores[name]:.1%}" for name in one.top[1:]),
            "image": one.image or f"query {place + 1}",
        }
        made.add_row(*(Text(printable(cells[heading])) for heading in headings))
    more = len(found) - _MAX_DESCRIBED
    return [made, f"And {more:,} more, in `predictions`."] if more > 0 else [made]


class _Match(NamedTuple):
    label: str
    probability: float
    row: int  # the nearest of its examples


class _Query(NamedTuple):
    doubt: float
    earliness: int  # so that no two compare equal
    name: str
    known: bool
    familiarity: float
    picture: bytes
    matches: list[_Match]


class PredictionsPage:
    """A page of each query beside its nearest examples, with the least sure first."""

    def __init__(self, out: PageDestination, labeller: Labeller, keep_known: float) -> None:
        self._out, self._labeller, self._keep_known = out, labeller, keep_known
        self._least_sure: dict[bool, list[_Query]] = {True: [], False: []}  # heaps, by `known`
        self._labelled = self._unknown = 0

    def writing(self, found: Iterable[Explained]) -> Iterator[Prediction]:
        """Pass the predictions on, and write the page once they have all been read."""
        try:
            for each in found:
                self._take(each)
                yield each.prediction
        except UnreadableQueries as error:
            self._write(str(error))
            raise
        self._write(None)

    def _take(self, found: Explained) -> None:
        one, heap = found.prediction, self._least_sure[found.prediction.known]
        self._labelled += 1
        self._unknown += not one.known
        doubt = -one.scores[one.label]
        if len(heap) == MAX_QUERIES:
            if doubt <= heap[0].doubt:
                return
            heapq.heappop(heap)
        shown = min(max(_FEWEST_CLASSES, len(one.top)), _MOST_CLASSES)
        matches = [
            _Match(label, one.scores[label], self._labeller.nearest_in(label, found.cosines))
            for label in heapq.nlargest(shown, one.scores, key=one.scores.__getitem__)
        ]
        name, picture = one.image or f"query {self._labelled}", thumbnail(found.source)
        query = _Query(doubt, -self._labelled, name, one.known, one.familiarity, picture, matches)
        heapq.heappush(heap, query)

    def _write(self, problem: str | None) -> None:
        queries = sorted([*self._least_sure[True], *self._least_sure[False]], reverse=True)
        examples = self._labeller.examples
        used = {(match.label, match.row) for query in queries for match in query.matches}
        pictures = {(label, n): examples[label].pictures[n] for label, n in used}
        page = render_page(
            "predictions.html",
            queries=queries,
            labelled=self._labelled,
            unknown=self._unknown,
            keep_known=self._keep_known,
            problem=problem,
            examples=examples,
            pictures={key: thumbnail(each) for key, each in pictures.items() if _is_kept(each)},
        )
        self._out.write(page)


def _is_kept(picture: ImageSource) -> bool:
    """Whether there is a picture to show. An exported gallery's thumbnails may be empty."""
    return not isinstance(picture, bytes) or bool(picture)
