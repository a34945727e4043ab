"""The Optuna study: the one record of a sweep."""

import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import optuna
from optuna.exceptions import StorageInternalError
from optuna.trial import TrialState
from sqlalchemy.exc import DatabaseError

from ...models.errors import InputError, StorageError
from ...models.files import parse_versioned, partial_name
from ..training.results import Evaluation
from ..workspace import sqlite_uri
from .records import State, Sweep, SweepRecord, TrialRecord

_STUDY = "fewsweep"
_RECORD = "fewsweep"

optuna.logging.set_verbosity(optuna.logging.ERROR)

# Draws a trial's settings through the Optuna trial that it is given.
Draw = Callable[[optuna.Trial], TrialRecord]


class Study:
    """Each change is one write of a trial's record. Optuna's own fields are derived from it."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = path.parent.name, path
        try:
            self._storage = optuna.storages.RDBStorage(sqlite_uri(path))
            self._study = optuna.load_study(study_name=_STUDY, storage=self._storage)
        except (DatabaseError, KeyError) as error:
            raise InputError(f"The study of the sweep {self.name!r} is damaged: {path}.") from error
        self.record = parse_versioned(SweepRecord, self._study.user_attrs[_RECORD], path)
        self.trials = {
            trial.number: TrialRecord.model_validate_json(trial.user_attrs[_RECORD])
            for trial in self._study.get_trials(deepcopy=False)
            if _RECORD in trial.user_attrs
        }

    def snapshot(self, running: dict[int, int] | None = None, driver: str | None = None) -> Sweep:
        trials = tuple(self.trials.values())
        return Sweep(self.name, self.record, trials, dict(running or {}), driver)

    def update(self, record: SweepRecord) -> None:
        with _writing(self._path):
            self._study.set_user_attr(_RECORD, record.model_dump_json())
        self.record = record

    def ask(self, sampler: optuna.samplers.BaseSampler, draw: Draw) -> TrialRecord:
        number = len(self.trials)
        self._study.sampler = sampler
        # A driver that died while drawing has left an Optuna trial without a record.
        half_drawn = self._storage.get_n_trials(self._study_id) > number
        with _writing(self._path):
            record = draw(self._trial(number) if half_drawn else self._study.ask())
        return self._write(record)

    def report(self, number: int, evaluation: Evaluation) -> TrialRecord:
        trial = self.trials[number]
        return self._write(trial.model_copy(update={"history": (*trial.history, evaluation)}))

    def end(
        self, number: int, state: State, reason: str | None = None, traceback: str | None = None
    ) -> TrialRecord:
        ending = {"state": state, "reason": reason, "traceback": traceback, "ended": time.time()}
        return self._write(self.trials[number].model_copy(update=ending))

    def catch_up(self) -> None:
        """Tell Optuna whatever a killed driver recorded and had no time to."""
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if trial.number in self.trials:
                self._write(self.trials[trial.number])

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def _write(self, record: TrialRecord) -> TrialRecord:
        trial = self._trial(record.number)
        with _writing(self._path):
            trial.set_user_attr(_RECORD, record.model_dump_json())
            self.trials[record.number] = record
            reported = self._storage.get_trial(self._trial_id(record.number)).intermediate_values
            for evaluation in record.history:
                if evaluation.episodes not in reported:
                    trial.report(evaluation.score.accuracy, evaluation.episodes)
            if record.state == "complete":
                self._study.tell(record.number, record.val_accuracy)
            elif record.state != "unfinished":
                # Failures too: TPE ignores FAIL, and would keep drawing from where they happen.
                self._study.tell(record.number, state=TrialState.PRUNED)
        return record

    @property
    def _study_id(self) -> int:
        return self._storage.get_study_id_from_name(_STUDY)

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _trial(self, number: int) -> optuna.Trial:
        return optuna.Trial(self._study, self._trial_id(number))


def read_study(path: Path) -> Sweep:
    with closing(Study(path)) as study:
        return study.snapshot()


def create_study(path: Path, record: SweepRecord) -> None:
    partial = partial_name(path)
    with _writing(path):
        storage = optuna.storages.RDBStorage(sqlite_uri(partial))
        study = optuna.create_study(study_name=_STUDY, storage=storage, direction="maximize")
        study.set_user_attr(_RECORD, record.model_dump_json())
    storage.engine.dispose()
    remove_study(path)
    partial.replace(path)


def remove_study(path: Path) -> None:
    """With its journal, which SQLite would otherwise apply to the next file of that name."""
    path.unlink(missing_ok=True)
    path.with_name(f"{path.name}-journal").unlink(missing_ok=True)


def study_bytes(path: Path) -> bytes:
    """A consistent copy of a study that is being written."""
    with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as copy:
        live.backup(copy)
        return copy.serialize()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (StorageInternalError, DatabaseError) as error:
        cause = getattr(error.__cause__, "orig", error.__cause__)
        free = shutil.disk_usage(path.parent).free / 1e6
        raise StorageError(
            f"Cannot write {path}: {cause}, with {free:,.0f} MB of space left. What was saved "
            "before is intact. Free some space, and run the same command again."
        ) from error
