"""The Optuna study, which is the one record of a sweep, and a space as Optuna draws from it."""

import shutil
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.exceptions import StorageInternalError
from optuna.samplers import BaseSampler, PartialFixedSampler, RandomSampler
from optuna.storages import BaseStorage, InMemoryStorage, RDBStorage
from optuna.trial import TrialState
from sqlalchemy.exc import DatabaseError

from ...models.errors import FREE_SPACE, StorageError
from ...models.files import partial_name
from ...models.settings import Value
from ...search_spaces.space import Point, Range, Space, is_ordered, nearest
from ..workspace import sqlite_uri
from .lookup import RECORD, read_study, remove_study
from .records import NewTrial, Sweep, SweepRecord, TrialRecord

_STUDY = "fewsweep"


class Study:
    """Each change is one write of a trial's record. Optuna's own fields are derived from it."""

    def __init__(self, sweep: Sweep, storage: BaseStorage, path: Path | None) -> None:
        self.name, self.record, self._storage, self._path = sweep.name, sweep.record, storage, path
        self.trials = {trial.number: trial for trial in sweep.trials}
        self._study = optuna.load_study(study_name=_STUDY, storage=storage)
        study_id = storage.get_study_id_from_name(_STUDY)
        # Optuna's unfinished trials, and the episodes at which each has been told a score.
        self._open: dict[int, tuple[optuna.Trial, set[int]]] = {}
        for told in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            key = storage.get_trial_id_from_study_id_trial_number(study_id, told.number)
            self._open[told.number] = optuna.Trial(self._study, key), set(told.intermediate_values)

    @classmethod
    def in_memory(cls, name: str, record: SweepRecord) -> Self:
        """Make an empty study that is never stored, to try a scheduler on."""
        storage = InMemoryStorage()
        optuna.create_study(study_name=_STUDY, storage=storage, direction="maximize")
        return cls(Sweep(name, record, ()), storage, None)

    @classmethod
    @contextmanager
    def open(cls, path: Path, record: SweepRecord) -> Iterator[Self]:
        """Open a study's file as its only writer, and replace its sweep's record."""
        stored = replace(read_study(path, thorough=True), record=record)
        if record.target > len(stored.trials):
            stored = replace(stored, trials=tuple(_reopened(path, t) for t in stored.trials))
        storage = RDBStorage(sqlite_uri(path))
        try:
            study = cls(stored, storage, path)
            with _writing(path):
                study._study.set_user_attr(RECORD, record.model_dump_json())
            # Optuna is told whatever a killed driver recorded and had no time to tell it.
            for number in sorted(study._open.keys() & study.trials.keys()):
                study._write(study.trials[number])
            yield study
        finally:
            storage.remove_session()
            storage.engine.dispose()

    def snapshot(self, running: dict[int, int] | None = None, driver: str | None = None) -> Sweep:
        trials = tuple(self.trials.values())
        return Sweep(self.name, self.record, trials, dict(running or {}), driver)

    def add(self, new: NewTrial, settings: Callable[[str, Point], dict[str, Value]]) -> TrialRecord:
        """Begin a trial. `settings` gives all of its settings, from its method and its point."""
        number, space = len(self.trials), self.record.space
        self._study.sampler = fixing(space, {"method": new.method} | new.point, RandomSampler(0))
        with _writing(self._path):
            # A driver that died here has left an Optuna trial, whose stored values then stand.
            if number not in self._open:
                self._open[number] = self._study.ask(), set()
            params = settings(*draw(self._open[number][0], space))
        is_default = number < len(space.methods)
        return self._write(
            TrialRecord(number=number, params=params, is_default=is_default, started=time.time())
        )

    def update(self, number: int, **fields: object) -> TrialRecord:
        """Change fields of an unfinished trial: its `history`, `paused`, or its ending `state`."""
        if "state" in fields:
            fields["ended"] = time.time()
        return self._write(self.trials[number].model_copy(update=fields))

    def _write(self, record: TrialRecord) -> TrialRecord:
        trial, reported = self._open[record.number]
        with _writing(self._path):
            trial.set_user_attr(RECORD, record.model_dump_json())
            self.trials[record.number] = record
            for evaluation in record.history:
                if evaluation.episodes not in reported:
                    trial.report(evaluation.score.accuracy, evaluation.episodes)
                    reported.add(evaluation.episodes)
            if record.state == "complete":
                self._study.tell(record.number, record.val_accuracy)
            elif record.state != "unfinished":
                # Failures too: TPE ignores FAIL, and would keep drawing from where they happen.
                self._study.tell(record.number, state=TrialState.PRUNED)
        if record.state != "unfinished":
            del self._open[record.number]
        return record


def _reopened(path: Path, trial: TrialRecord) -> TrialRecord:
    """Make a paused trial unfinished again, if the end of its sweep had counted it as pruned."""
    if not trial.paused or trial.state == "unfinished":
        return trial
    # Optuna has no call that reopens a trial.
    query = "UPDATE trials SET state = 'RUNNING', datetime_complete = NULL WHERE number = ?"
    with _writing(path), closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.execute(query, [trial.number])
    return trial.model_copy(update={"state": "unfinished", "reason": None, "ended": None})


def create_study(path: Path, record: SweepRecord) -> None:
    """Write an empty study's file, in place of any that is there."""
    partial = partial_name(path)
    with _writing(path):
        storage = RDBStorage(sqlite_uri(partial))
        study = optuna.create_study(study_name=_STUDY, storage=storage, direction="maximize")
        study.set_user_attr(RECORD, record.model_dump_json())
    storage.engine.dispose()
    remove_study(path)
    partial.replace(path)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silence Optuna, and then put its verbosity back for the user's own studies."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


@contextmanager
def _writing(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (StorageInternalError, DatabaseError, sqlite3.DatabaseError) as error:
        assert path  # a study in memory raises neither
        cause = getattr(error.__cause__, "orig", error.__cause__ or error)
        free = shutil.disk_usage(path.parent).free / 1e6
        raise StorageError(
            f"Cannot write {path}: {cause}, with {free:,.0f} MB of space left. {FREE_SPACE}"
        ) from error


def draw(trial: optuna.Trial, space: Space) -> NewTrial:
    """Draw a method, and then its searched settings, with the sampler of the trial's study."""
    method = trial.suggest_categorical("method", list(space.methods))
    searched = space.searched(method).items()
    return NewTrial(method, {k: draw_value(trial, _name(space, method, k), d) for k, d in searched})


def fixing(space: Space, settings: Point, sampler: BaseSampler) -> BaseSampler:
    """Return a sampler with which `draw` gives these settings, and draws only the others."""
    methods = [str(settings["method"])] if "method" in settings else space.methods
    fixed = {key: settings[key] for key in settings.keys() & {"method"}}
    for method in methods:
        for key, domain in space.searched(method).items():
            if key in settings:
                fixed[_name(space, method, key)] = stored_value(domain, settings[key])
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return PartialFixedSampler(fixed, sampler)


def _name(space: Space, method: str, key: str) -> str:
    return f"{method}.{key}" if key in space.methods[method] else key


def distribution(domain: list[Value] | Range) -> BaseDistribution:
    """Return the distribution in which Optuna holds a domain."""
    if isinstance(domain, Range):
        if domain.is_whole:
            return IntDistribution(int(domain.low), int(domain.high), domain.log)
        return FloatDistribution(domain.low, domain.high, domain.log)
    if is_ordered(domain):
        # By rank, so that the sampler knows 256 lies between 128 and 512.
        return IntDistribution(0, len(domain) - 1)
    return CategoricalDistribution(domain)


def stored_value(domain: list[Value] | Range, value: Value) -> Value:
    """Return a domain's nearest value, as Optuna holds it."""
    value = nearest(domain, value)
    return domain.index(value) if isinstance(domain, list) and is_ordered(domain) else value


def draw_value(trial: optuna.Trial, name: str, domain: list[Value] | Range) -> Value:
    """Draw one value of a domain, with the sampler of the trial's study."""
    kind = distribution(domain)
    if isinstance(kind, FloatDistribution):
        return trial.suggest_float(name, kind.low, kind.high, log=kind.log)
    if isinstance(kind, IntDistribution):
        number = trial.suggest_int(name, kind.low, kind.high, log=kind.log)
        return domain[number] if isinstance(domain, list) else number
    assert isinstance(domain, list)
    return domain[domain.index(trial.suggest_categorical(name, domain))]  # type: ignore[arg-type]
