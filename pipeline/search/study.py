"""The Optuna study: the one record of a sweep."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from filelock import FileLock, Timeout
from optuna.trial import TrialState

from ...models.errors import InputError, suggest
from ...models.files import parse_versioned, partial_name
from ...search_spaces.space import Space
from ..training.results import Evaluation
from ..workspace import SweepFolder, Workspace, sqlite_uri
from .records import State, Sweep, SweepRecord, TrialRecord

_STUDY = "fewsweep"
_RECORD = "fewsweep"

optuna.logging.set_verbosity(optuna.logging.ERROR)

# Draws a trial's settings through the Optuna trial that it is given.
Draw = Callable[[optuna.Trial], TrialRecord]


class Study:
    """Each change is one write of a trial's record. Optuna's own fields are derived from it."""

    def __init__(self, folder: SweepFolder) -> None:
        self.name = folder.name
        self._storage = optuna.storages.RDBStorage(sqlite_uri(folder.study))
        self._study = optuna.load_study(study_name=_STUDY, storage=self._storage)
        self.record = parse_versioned(SweepRecord, self._study.user_attrs[_RECORD], folder.study)
        self.trials = {
            trial.number: TrialRecord.model_validate_json(trial.user_attrs[_RECORD])
            for trial in self._study.get_trials(deepcopy=False)
            if _RECORD in trial.user_attrs
        }

    def snapshot(self, running: dict[int, int] | None = None) -> Sweep:
        return Sweep(self.name, self.record, tuple(self.trials.values()), dict(running or {}))

    def update(self, record: SweepRecord) -> None:
        self._study.set_user_attr(_RECORD, record.model_dump_json())
        self.record = record

    def ask(self, sampler: optuna.samplers.BaseSampler, draw: Draw) -> TrialRecord:
        number = len(self.trials)
        self._study.sampler = sampler
        # A driver that died while drawing has left an Optuna trial without a record.
        half_drawn = self._storage.get_n_trials(self._study_id) > number
        return self._write(draw(self._trial(number) if half_drawn else self._study.ask()))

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


def read_sweep(workspace: Workspace, name: str) -> Sweep:
    """A live or a dead sweep, as it stands."""
    folder = workspace.sweep(name)
    if not folder.study.is_file():
        names = workspace.sweep_names()
        remedy = suggest(name, names) if names else "Run `fewsweep sweep`, or give --workspace."
        raise InputError(f"There is no sweep {name!r} in {workspace.root}. {remedy}")
    study = Study(folder)
    study.close()
    return study.snapshot()


@contextmanager
def drive_study(
    folder: SweepFolder, space: Space, pack: Path, pack_digest: str, trials: int
) -> Iterator[Study]:
    """Create or reopen a study as its only writer, aiming at `trials` trials."""
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.path / "driver.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"The sweep {folder.name!r} is already running. Wait for it, or give another --name."
        ) from None
    wanted = SweepRecord(
        id=uuid.uuid4().hex,
        started=time.time(),
        space=space,
        pack=str(pack),
        pack_digest=pack_digest,
        target=trials,
    )
    with lock:
        if not folder.study.exists():
            _create(folder.study, wanted)
        study = Study(folder)
        try:
            _require_same(folder.name, study.record, wanted)
            target = max(trials, len(study.trials))
            study.update(study.record.model_copy(update={"pack": str(pack), "target": target}))
            study.catch_up()
            yield study
        finally:
            study.close()


def _create(path: Path, record: SweepRecord) -> None:
    partial = partial_name(path)
    storage = optuna.storages.RDBStorage(sqlite_uri(partial))
    study = optuna.create_study(study_name=_STUDY, storage=storage, direction="maximize")
    study.set_user_attr(_RECORD, record.model_dump_json())
    storage.engine.dispose()
    partial.replace(path)


def _require_same(name: str, stored: SweepRecord, wanted: SweepRecord) -> None:
    if stored.pack_digest != wanted.pack_digest:
        raise InputError(
            f"The sweep {name!r} ran on another pack ({stored.pack}, digest "
            f"{stored.pack_digest[:12]}). Use that pack to resume it, or give a new --name."
        )
    was, now = _entries(stored.space), _entries(wanted.space)
    for key in [*was, *now]:
        if was.get(key) != now.get(key):
            raise InputError(
                f"The sweep {name!r} ran on another space: {key} was {was.get(key, 'not set')} and "
                f"is now {now.get(key, 'not set')}. Repeat its space and --set options to resume "
                "it, or give a new --name."
            )
    for method in stored.space.methods:
        if stored.space.code.get(method) != wanted.space.code.get(method):
            raise InputError(
                f"The sweep {name!r} ran other code for {method}, so its trials would not compare "
                "with new ones. Restore the method's file to resume it, or give a new --name."
            )


def _entries(space: Space) -> dict[str, object]:
    fields = space.model_dump()
    own = {
        f"{method}'s {key}": domain
        for method, domains in fields["methods"].items()
        for key, domain in domains.items()
    }
    top = {"sampler": space.sampler, "pruning": space.pruning, "method": list(space.methods)}
    return top | fields["settings"] | own
