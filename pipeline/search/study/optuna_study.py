"""The Optuna study: the one record of a sweep."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.exceptions import StorageInternalError
from optuna.trial import TrialState
from sqlalchemy.exc import DatabaseError

from ....models.errors import FREE_SPACE, StorageError
from ....models.files import partial_name
from ...training.scores import Evaluation
from ...workspace import sqlite_uri
from .records import State, Sweep, SweepRecord, TrialRecord
from .sqlite_file import RECORD, read_study, remove_study

_STUDY = "fewsweep"

# Draws a trial's settings through the Optuna trial that it is given.
Draw = Callable[[optuna.Trial], TrialRecord]


class Study:
    """Each change is one write of a trial's record. Optuna's own fields are derived from it."""

    def __init__(self, path: Path) -> None:
        stored = read_study(path, thorough=True)
        self.name, self._path, self.record = stored.name, path, stored.record
        self.trials = {trial.number: trial for trial in stored.trials}
        storage = self._storage = optuna.storages.RDBStorage(sqlite_uri(path))
        self._study = optuna.load_study(study_name=_STUDY, storage=storage)
        study_id = storage.get_study_id_from_name(_STUDY)
        # Optuna's unfinished trials, and the episodes at which each has been told a score.
        self._open: dict[int, tuple[optuna.Trial, set[int]]] = {}
        for told in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            key = storage.get_trial_id_from_study_id_trial_number(study_id, told.number)
            self._open[told.number] = optuna.Trial(self._study, key), set(told.intermediate_values)

    def snapshot(self, running: dict[int, int] | None = None, driver: str | None = None) -> Sweep:
        trials = tuple(self.trials.values())
        return Sweep(self.name, self.record, trials, dict(running or {}), driver)

    def update(self, record: SweepRecord) -> None:
        with _writing(self._path):
            self._study.set_user_attr(RECORD, record.model_dump_json())
        self.record = record

    def ask(self, sampler: optuna.samplers.BaseSampler, draw: Draw) -> TrialRecord:
        number = len(self.trials)
        self._study.sampler = sampler
        with _writing(self._path):
            # A driver that died while drawing has left an Optuna trial without a record.
            if number not in self._open:
                self._open[number] = self._study.ask(), set()
            record = draw(self._open[number][0])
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
        for number in sorted(self._open.keys() & self.trials.keys()):
            self._write(self.trials[number])

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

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


def create_study(path: Path, record: SweepRecord) -> None:
    partial = partial_name(path)
    with _writing(path):
        storage = optuna.storages.RDBStorage(sqlite_uri(partial))
        study = optuna.create_study(study_name=_STUDY, storage=storage, direction="maximize")
        study.set_user_attr(RECORD, record.model_dump_json())
    storage.engine.dispose()
    remove_study(path)
    partial.replace(path)


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Its verbosity is global, so it is put back for the user's own studies."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (StorageInternalError, DatabaseError) as error:
        cause = getattr(error.__cause__, "orig", error.__cause__)
        free = shutil.disk_usage(path.parent).free / 1e6
        raise StorageError(
            f"Cannot write {path}: {cause}, with {free:,.0f} MB of space left. {FREE_SPACE}"
        ) from error
