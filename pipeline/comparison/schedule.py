"""The order of a comparison's work: the searches, then the final runs, then the test classes.

Later work begins as soon as earlier work leaves a worker idle, and the short readings come last,
so the workers end together. Only validation scores enter a choice.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ...search_spaces.space import Space
from ..search.points import known_points, runtime_settings
from ..search.records import Sweep, SweepSpec, TrialRecord
from ..search.scheduler import final_score
from ..search.seeds import seeds_space
from ..training.scores import TestScore
from ..training.settings import Runtime
from ..workspace import MAX_SEEDS, SWEEPS
from .plan import Plan
from .records import Cell, Choice, ComparisonState, FinalRuns, Params

_SHOW_SECONDS = 0.5  # between two showings of what only running trials have changed


class DueReading(NamedTuple):
    key: str
    sweep: Sweep
    trial: int
    pack: str  # to test on


class Schedule:
    def __init__(self, plan: Plan, state: ComparisonState) -> None:
        self._plan = plan
        self._state = replace(state, sweeps=dict(state.sweeps))
        self._begun: set[str] = set()  # sweeps and readings. A launch tries each once.
        self._open: set[str] = set()
        self._shown = 0.0
        self.observe: Callable[[ComparisonState], None] = lambda state: None

    @property
    def state(self) -> ComparisonState:
        """Return a copy of the comparison, which other threads may read."""
        return replace(self._state, sweeps=dict(self._state.sweeps))

    def search_spec(self, cell: Cell) -> SweepSpec:
        record = self._state.record
        space = self._plan.spaces[record.key(cell)]
        return self._spec(cell, record.search(cell), space, record.trials, keep=1)

    def final_spec(self, cell: Cell, runs: FinalRuns) -> SweepSpec:
        """Specify a cell's final runs. All checkpoints are kept, for a transfer added later."""
        assert cell.choice
        record, params = self._state.record, runs.params | cell.choice.runtime
        space = seeds_space(params, record.code.get(cell.method), cell.choice.encoders)
        return self._spec(cell, runs.sweep, space, record.seeds, keep=MAX_SEEDS)

    def _spec(self, cell: Cell, name: str, space: Space, trials: int, keep: int) -> SweepSpec:
        storage, pack = self._state.record.storage, self._state.record.packs[cell.pack]
        spec = SweepSpec(name, space, pack.location, pack.digest, trials, storage, keep)
        return replace(spec, comparison=self._state.name, grouping=pack.grouping)

    def next_sweep(self) -> tuple[Cell, SweepSpec] | None:
        """Begin the next search, or else the next final runs, if any are due."""
        record = self._state.record
        for cell in record.cells:
            if not cell.choice and not cell.failure and self._begin(record.search(cell)):
                return cell, self.search_spec(cell)
        for cell, runs, seeds in self._unread():
            is_due = not _has_ended(self._state.sweeps.get(runs.sweep), max(seeds) + 1)
            if is_due and self._begin(runs.sweep):
                return cell, self.final_spec(cell, runs)
        return None

    def _begin(self, sweep: str) -> bool:
        if is_new := sweep not in self._begun:
            self._begun.add(sweep)
            self._open.add(sweep)
        return is_new

    def _unread(self) -> Iterator[tuple[Cell, FinalRuns, set[int]]]:
        record = self._state.record
        for cell in record.cells:
            for runs in record.distinct_final_runs(cell):
                if seeds := {seed for seed, _ in record.unread(cell, runs)}:
                    yield cell, runs, seeds

    def next_readings(self) -> list[DueReading]:
        """Begin the test scores of all final runs that are trained and not yet scored."""
        record, due = self._state.record, []
        for cell, runs, _ in self._unread():
            sweep = self._state.sweeps.get(runs.sweep)
            for seed, pack in record.unread(cell, runs):
                key, trials = record.reading_key(runs, seed, pack), sweep.trials if sweep else ()
                is_trained = seed < len(trials) and trials[seed].state == "complete"
                if sweep and is_trained and key not in self._begun:
                    self._begun.add(key)
                    due.append(DueReading(key, sweep, seed, pack))
        return due

    def on_change(self, sweep: Sweep) -> None:
        self._state.sweeps[sweep.name] = sweep
        if time.monotonic() - self._shown > _SHOW_SECONDS:
            self.show()

    def on_close(self, sweep: str) -> None:
        self._open.discard(sweep)
        self.settle()

    def on_reading(self, key: str, outcome: TestScore | str) -> None:
        field = "readings" if isinstance(outcome, TestScore) else "failures"
        self._update(**{field: getattr(self._state.record, field) | {key: outcome}})

    def add_sweeps(self, sweeps: dict[str, Sweep]) -> None:
        self._state.sweeps.update(sweeps)

    def settle(self) -> None:
        """Choose for each search that is over, and note the final runs that have failed."""
        record, sweeps = self._state.record, self._state.sweeps
        cells = list(record.cells)
        for place, cell in enumerate(cells):
            name = record.search(cell)
            is_over = _has_ended(sweeps.get(name), record.trials) or self._has_stopped(name)
            if is_over and not cell.choice and not cell.failure:
                space = self._plan.spaces[record.key(cell)]
                cells[place] = _with_choice(cell, sweeps[name], space, record.trials)
        self._state = replace(self._state, record=record.model_copy(update={"cells": cells}))
        failures = {
            record.reading_key(runs, seed, pack): reason
            for cell, runs, _ in self._unread()
            for seed, pack in record.unread(cell, runs)
            if (reason := self._why_untrained(runs.sweep, seed))
        }
        self._update(failures=record.failures | failures)

    def _has_stopped(self, sweep: str) -> bool:
        """Say whether a sweep has closed, which it does early if its trials all fail alike."""
        return sweep in self._begun and sweep not in self._open

    def _why_untrained(self, name: str, seed: int) -> str | None:
        if (sweep := self._state.sweeps.get(name)) is None:
            return None
        if seed < len(sweep.trials) and (trial := sweep.trials[seed]).state == "failed":
            return _with_remedy(f"Trial {seed} of {name} failed: {trial.reason}", sweep)
        if seed >= len(sweep.trials) and self._has_stopped(name):
            return _with_remedy(f"{name} stopped early, since its trials failed alike", sweep)
        return None

    def _update(self, **fields: object) -> None:
        self._state = replace(self._state, record=self._state.record.model_copy(update=fields))
        self.show()

    def show(self) -> None:
        self._shown = time.monotonic()
        self.observe(self.state)


def _has_ended(sweep: Sweep | None, count: int) -> bool:
    """Say whether a sweep's first `count` trials have ended."""
    trials = sweep.trials[:count] if sweep else ()
    return len(trials) == count and all(trial.state != "unfinished" for trial in trials)


def _with_choice(cell: Cell, sweep: Sweep, space: Space, count: int) -> Cell:
    """Choose among the first `count` trials, so that cells are equal if `trials` is lowered."""
    trials = sweep.trials[:count]
    if not (complete := [trial for trial in trials if trial.state == "complete"]):
        last = next((trial for trial in reversed(trials) if trial.state == "failed"), trials[-1])
        failure = f"No trial of {sweep.name} is complete. Trial {last.number}: {last.reason}"
        return cell.model_copy(update={"failure": _with_remedy(failure, sweep)})
    best = max(complete, key=lambda trial: trial.val_accuracy or 0)
    choice = Choice(
        trial=best.number,
        tuned=_identity(best),
        untuned=_identity(trials[0]),
        runtime=runtime_settings(space, cell.method),
        encoders=sweep.record.space.encoders,
        searched=dict(space.searched(cell.method)),
        fixed=space.fixed(cell.method),
        varied=[k for k in space.searched(cell.method) if len({t.params[k] for t in trials}) > 1],
        listed=len(known_points(space)) > 1,
        pretrained=best.pretrained,
        val_accuracies=[min(final_score(t, complete), best.val_accuracy or 0) for t in trials],
        pruned=sum(trial.state == "pruned" for trial in trials),
        failed=sum(trial.state == "failed" for trial in trials),
        seconds=round(sum(trial.history[-1].seconds for trial in trials if trial.history), 1),
    )
    return cell.model_copy(update={"choice": choice})


def _with_remedy(failure: str, sweep: Sweep) -> str:
    places = "the workspace and in the storage" if sweep.record.storage else "the workspace"
    return f"{failure.rstrip('.')}. To try again, delete {SWEEPS}/{sweep.name} in {places}."


def _identity(trial: TrialRecord) -> Params:
    return {key: value for key, value in trial.params.items() if key not in Runtime.model_fields}
