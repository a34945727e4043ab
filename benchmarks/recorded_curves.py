"""A CSV of learning curves, as a task that a searcher can be replayed on.

It has a row for each run. A column named `score_N` has the scores after N equal units of training,
where higher is better, and the other columns are settings. A `method` column says which keys a run
has. A file beside it that ends in `.seconds` may give each run's cost, one to a line.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from fewsweep.models.errors import InputError
from fewsweep.models.settings import Value
from fewsweep.pipeline.data.csv_tables import read_grids
from fewsweep.pipeline.search.records import NewTrial
from fewsweep.pipeline.search.score_model import Coordinates
from fewsweep.search_spaces.space import Domain, Range, Space, is_ordered, nearest

_SCORE = re.compile(r"score[_ ](\d+)")
_MOST_CHOICES = 12  # a column of numbers with more values than this is a range


class Curves:
    hidden: Sequence[int] = ()  # runs that no search is given

    def __init__(self, path: Path) -> None:
        self.name, columns = path.stem, _read_columns(path)
        units = sorted((int(m[1]), name) for name in columns if (m := _SCORE.fullmatch(name)))
        self.units = [unit for unit, _ in units]
        scores = np.array([list(map(_score, columns.pop(name))) for _, name in units]).T
        if not np.isfinite(scores).any() or not columns or not self.units[0]:
            raise InputError(f"{path} needs a column of settings, and scores from score_1 on.")
        # A run that diverged has no further scores.
        self.scores = np.where(np.isfinite(scores), scores, scores[np.isfinite(scores)].min())
        self.finals = self.scores.max(1)  # as fewsweep keeps a trial's best weights
        timed = path.with_suffix(".seconds")
        seconds = np.loadtxt(timed, ndmin=1) if timed.exists() else np.ones(len(scores))
        if len(seconds) != len(scores):
            raise InputError(f"{timed} has {len(seconds)} lines, for {len(scores)} runs.")
        self.costs = seconds / seconds.mean()  # in full trainings
        methods = columns.pop("method", None) or ["run"] * len(scores)
        values = {key: _values(cells) for key, cells in columns.items()}
        self.points = [
            NewTrial(method, {key: own[run] for key, own in values.items() if own[run] != ""})
            for run, method in enumerate(methods)
        ]
        self.space = _space(self.points, path)
        self._coordinates = Coordinates(self.space)
        self._features = np.array([self._features_of(each) for each in self.points])

    def nearest(self, wanted: NewTrial, used: Collection[int]) -> int:
        """Find the run that is nearest to a point, among those that a search has not used yet."""
        distances = ((self._features - self._features_of(wanted)) ** 2).sum(1)
        distances[[*used, *self.hidden]] = np.inf
        return int(distances.argmin())

    def _features_of(self, new: NewTrial) -> np.ndarray:
        row = self._coordinates.row({"method": new.method} | new.point)
        return self._coordinates.features(row[None])[0]

    def shares_keys_with(self, other: "Curves") -> bool:
        def keys(space: Space) -> dict[str, set[str]]:
            return {method: set(space.searched(method)) for method in space.methods}

        return keys(self.space) == keys(other.space)


def _read_columns(path: Path) -> dict[str, list[str]]:
    for grid in read_grids(path):
        rows = [[cell.strip() for cell in row.cells] for row in grid.rows if any(row.cells)]
        for place, cells in enumerate(rows):
            if any(_SCORE.fullmatch(cell.lower()) for cell in cells):
                body = [row + [""] * len(cells) for row in rows[place + 1 :]]
                return {name.lower(): [r[n] for r in body] for n, name in enumerate(cells) if name}
    raise InputError(f"{path} has no column named score_N, such as score_1.")


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _score(cell: str) -> float:
    if (number := _number(cell or "nan")) is None:
        raise InputError(f"The score {cell!r} is not a number.")
    return number


def _values(cells: Sequence[str]) -> list[Value]:
    """Read a setting's cells. A range is given by rank, which is the scale that it was drawn on."""
    numbers = {cell: number for cell in cells if (number := _number(cell)) is not None}
    if len(numbers) < len({*cells} - {""}):
        return list(cells)
    if len(distinct := sorted(set(numbers.values()))) > _MOST_CHOICES:
        ranks = dict(zip(distinct, np.linspace(0, 1, len(distinct)).tolist(), strict=True))
        numbers = {cell: ranks[number] for cell, number in numbers.items()}
    return [numbers.get(cell, "") for cell in cells]


def _space(points: Sequence[NewTrial], path: Path) -> Space:
    """Make the space of all the points, and fill in any key that only some of a method's have."""
    domains: dict[str, Domain] = {}
    for key in dict.fromkeys(key for _, point in points for key in point):
        values = sorted({point[key] for _, point in points if key in point})
        is_range = is_ordered(values) and len(values) > _MOST_CHOICES
        if len(values) > 1:
            domains[key] = Range(low=0.0, high=1.0) if is_range else values
    if not domains:
        raise InputError(f"The runs of {path} all have the same settings.")
    methods: dict[str, dict[str, Domain]] = {}
    for method, point in points:
        methods.setdefault(method, {}).update({k: d for k, d in domains.items() if k in point})
    space = Space(sampler="gp", pruning="pause", settings={}, methods=methods)
    for method, point in points:
        point |= {k: nearest(d, 0.5) for k, d in space.searched(method).items() if k not in point}
    return space
