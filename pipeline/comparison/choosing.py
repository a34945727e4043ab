"""What a cell's search came to. Only validation scores enter here."""

from ...search_spaces.points import runtime_settings
from ...search_spaces.space import Space
from ..search.study.own_trials import final_score
from ..search.study.records import Sweep, TrialRecord
from ..training.settings import Runtime
from ..workspace import SWEEPS
from .records import Cell, Choice, Params


def has_ended(sweep: Sweep | None, count: int) -> bool:
    """Whether its first `count` trials have."""
    trials = sweep.trials[:count] if sweep else ()
    return len(trials) == count and all(trial.state != "unfinished" for trial in trials)


def with_choice(cell: Cell, sweep: Sweep, space: Space, count: int) -> Cell:
    """From the first `count` trials, so that cells are equal even if `trials` has been lowered."""
    trials = sweep.trials[:count]
    if not (complete := [trial for trial in trials if trial.state == "complete"]):
        last = next((trial for trial in reversed(trials) if trial.state == "failed"), trials[-1])
        failure = f"No trial of {sweep.name} is complete. Trial {last.number}: {last.reason}"
        failure = with_remedy(failure, sweep)
        return cell.model_copy(update={"failure": failure})
    best = max(complete, key=lambda trial: trial.val_accuracy or 0)
    choice = Choice(
        trial=best.number,
        tuned=_identity(best),
        untuned=_identity(trials[0]),
        runtime=runtime_settings(space, cell.method),
        encoders=sweep.record.space.encoders,
        searched=dict(space.searched(cell.method)),
        fixed=space.fixed(cell.method),
        val_accuracies=[min(final_score(t, complete), best.val_accuracy or 0) for t in trials],
        pruned=sum(trial.state == "pruned" for trial in trials),
        failed=sum(trial.state == "failed" for trial in trials),
        seconds=round(sum(trial.history[-1].seconds for trial in trials if trial.history), 1),
    )
    return cell.model_copy(update={"choice": choice})


def with_remedy(failure: str, sweep: Sweep) -> str:
    places = "the workspace" + " and in the storage" * bool(sweep.record.storage)
    return f"{failure.rstrip('.')}. To try again, delete {SWEEPS}/{sweep.name} in {places}."


def _identity(trial: TrialRecord) -> Params:
    return {key: value for key, value in trial.params.items() if key not in Runtime.model_fields}
