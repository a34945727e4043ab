"""What is known of a comparison, and the work that it has left. Importing this loads no PyTorch."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from ...models.method_code import MethodCode
from ...models.pretrained.identity import PretrainedIdentity
from ...models.pretrained.names import is_pretrained
from ...models.settings import Value
from ...search_spaces.space import Domain
from ..search.records import Sweep
from ..training.scores import TestScore
from ..workspace import MAX_SEEDS

Params = dict[str, Value]


class PackEntry(BaseModel):
    location: str
    digest: str = Field(pattern=r"^\w+$")
    grouping: str | None = None  # the checksum of the groups that its episodes are drawn across
    description: str  # its images and its split, in words


class Choice(BaseModel):
    """The settings that a cell's search chose, with an account of that search."""

    trial: int  # the best on validation
    tuned: Params  # every setting of that trial, apart from the runtime's
    untuned: Params  # and of the first, which ran the method's defaults
    runtime: Params
    encoders: tuple[PretrainedIdentity, ...] = ()
    searched: dict[str, Domain]
    fixed: Params = {}  # by the file
    # 0.1.0 recorded none of these three.
    varied: list[str] | None = None  # the searched keys in which its trials differed
    listed: bool | None = None  # whether the listed recipe differed from the defaults
    pretrained: str | None = None
    val_accuracies: list[float]  # of each trial. A pruned one's is an estimate, a failed one's 0.
    pruned: int
    failed: int
    seconds: float  # of workers' time


class Cell(BaseModel):
    """One method, trained on one pack at one shot."""

    method: str
    pack: str
    shot: int
    choice: Choice | None = None
    failure: str | None = None  # why its search found nothing
    label: str | None = None  # of its row, if that is not the method's name
    place: int = 0  # how often the file listed the method before

    @property
    def row(self) -> str:
        return self.label or self.method

    @property
    def pretrained(self) -> str | None:
        if self.choice is None:
            return None
        encoder = self.choice.tuned.get("encoder")
        return str(encoder) if is_pretrained(encoder) else self.choice.pretrained


class Design(BaseModel):
    """All that it takes to train the final runs again. It is the repeat file."""

    format: Literal["fewsweep-comparison"] = "fewsweep-comparison"
    version: int = 1
    versions: dict[str, str]  # of fewsweep and its libraries
    packs: dict[str, PackEntry]
    transfer: list[tuple[str, str]]  # trained on, tested on
    trials: int = Field(ge=1)
    seeds: int = Field(ge=1, le=MAX_SEEDS)
    pruning: str
    cells: list[Cell] = Field(min_length=1)
    code: dict[str, MethodCode] = {}  # of the methods that are users' own

    def tested_on(self, cell: Cell) -> list[str]:
        return [cell.pack, *(target for source, target in self.transfer if source == cell.pack)]

    def key(self, cell: Cell) -> str:
        """Identify a cell by its pack's digest, so that a pack can be moved or renamed."""
        key = f"{self.packs[cell.pack].digest}/{cell.shot}/{cell.method}"
        return f"{key}/{cell.place}" if cell.place else key


class FinalRuns(NamedTuple):
    """One set of settings under new seeds, as a sweep."""

    sweep: str
    params: Params


class ComparisonRecord(Design):
    id: str  # tells its MLflow run from that of an earlier one of the same name
    started: float
    storage: str | None = None
    # These two only grow, so a cell that is taken out and put back costs nothing.
    searches: dict[str, str] = {}  # a cell's key, to the name of its sweep
    readings: dict[str, TestScore] = {}  # by `reading_key`
    failures: dict[str, str] = {}  # the same, to why there is no such reading

    def search(self, cell: Cell) -> str:
        return self.searches[self.key(cell)]

    def final_runs(self, cell: Cell, *, tuned: bool) -> FinalRuns:
        """Name the final runs for what they train, so that the same choice is trained once."""
        assert cell.choice
        params = cell.choice.tuned if tuned else cell.choice.untuned
        code, encoders = self.code.get(cell.method), cell.choice.encoders
        identity = [params, code and code.text, [each.digest for each in encoders]]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return FinalRuns(f"{self.search(cell)}-seeds-{digest[:8]}", params)

    def distinct_final_runs(self, cell: Cell) -> list[FinalRuns]:
        """List the final runs of the chosen settings and of the defaults, if those differ."""
        both = (self.final_runs(cell, tuned=tuned) for tuned in (True, False) if cell.choice)
        return list({runs.sweep: runs for runs in both}.values())

    def reading_key(self, runs: FinalRuns, seed: int, pack: str) -> str:
        """Identify a test score. `seed` counts from 0, as the sweep's trials do."""
        entry = self.packs[pack]
        return f"{runs.sweep}/{seed}/{entry.digest}{entry.grouping or ''}"

    def unread(self, cell: Cell, runs: FinalRuns) -> Iterator[tuple[int, str]]:
        """Yield the seeds and packs that have neither a test score nor a failure."""
        for seed in range(self.seeds):
            for pack in self.tested_on(cell):
                key = self.reading_key(runs, seed, pack)
                if key not in self.readings and key not in self.failures:
                    yield seed, pack


class Left(NamedTuple):
    trials: int = 0  # trials that have not ended
    share: float = 0.0  # the same, less what they have done


class CellProgress(NamedTuple):
    method: str
    pack: str
    shot: int
    best: float | None  # on validation
    is_running: bool
    has_failed: bool
    search: Left
    final_runs: Left
    readings: int  # left

    @property
    def remaining(self) -> int:
        return self.search.trials + self.final_runs.trials + self.readings


@dataclass(frozen=True)
class ComparisonState:
    name: str
    record: ComparisonRecord
    sweeps: dict[str, Sweep]  # those of its sweeps that exist
    driver: str | None = None  # which process is running it, if any is

    @cached_property
    def cells(self) -> list[CellProgress]:
        return list(map(self._progress, self.record.cells))

    @property
    def remaining(self) -> int:
        return sum(cell.remaining for cell in self.cells)

    def _progress(self, cell: Cell) -> CellProgress:
        record, searching, training, readings = self.record, Left(), [], 0
        search, finals = self.sweeps.get(record.search(cell)), record.distinct_final_runs(cell)
        best = search.best.val_accuracy if search and search.best else None
        if cell.choice:
            best = cell.choice.val_accuracies[cell.choice.trial]
        elif not cell.failure:
            searching, runs = _left(search, range(record.trials)), 2 * record.seeds
            training, readings = [Left(runs, runs)], runs * len(record.tested_on(cell))
        for each in finals:
            unread = list(record.unread(cell, each))
            training.append(_left(self.sweeps.get(each.sweep), {seed for seed, _ in unread}))
            readings += len(unread)
        own = filter(None, [search, *(self.sweeps.get(each.sweep) for each in finals)])
        return CellProgress(
            cell.row,
            cell.pack,
            cell.shot,
            best,
            is_running=any(sweep.running for sweep in own),
            has_failed=bool(cell.failure),
            search=searching,
            final_runs=Left(sum(t.trials for t in training), sum(t.share for t in training)),
            readings=readings,
        )


def _left(sweep: Sweep | None, numbers: Iterable[int]) -> Left:
    shares = []
    for number in numbers:
        if sweep is None or number >= len(sweep.trials):
            shares.append(1.0)
        elif (trial := sweep.trials[number]).state == "unfinished":
            shares.append(1 - sweep.running.get(number, trial.episodes) / trial.budget)
    return Left(len(shares), sum(shares))


class Progress(NamedTuple):
    """What a display is sent, which is far smaller than the state."""

    name: str
    trials: int  # for each cell
    cells: list[CellProgress]
    workers: int | None  # None until the executor has been asked
    seconds: float  # of one worker's time that is left, by an estimate made at the start
