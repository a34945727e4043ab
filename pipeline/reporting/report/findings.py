"""A sentence for each method, on whether the search beat its defaults."""

from collections import defaultdict
from collections.abc import Sequence

from ...search.records import Sweep, TrialRecord
from ..status import method_of
from ..tables import counted
from .leaderboards import behind


def findings(sweep: Sweep) -> list[str]:
    """Say in a sentence for each method whether the search beat its defaults."""
    by_method: dict[str, list[TrialRecord]] = defaultdict(list)
    for trial in (*sweep.ranking, *(t for t in sweep.trials if t.state != "complete")):
        by_method[method_of(trial)].append(trial)
    return [f"{name}: {_finding(trials)}" for name, trials in by_method.items()]


def _finding(trials: Sequence[TrialRecord]) -> str:
    """Write the sentence for one method's trials, of which the first is the best."""
    best, defaults = trials[0], next((trial for trial in trials if trial.is_default), None)
    ended = sum(trial.state != "unfinished" for trial in trials)
    if best.state != "complete":
        return "none of its trials is complete."
    score = f"{best.val_accuracy:.1%}"
    if best is defaults:
        if ended == 1:
            return f"only its defaults have run. They score {score} on validation."
        others = counted(ended - 1, "other trial")
        return (
            f"the search did not beat its defaults, which score {score} on validation, in {others}."
        )
    found = f"Trial {best.number}, the best of {ended}, scores {score} on validation"
    if defaults is None or defaults.state != "complete":
        return f"its defaults have no complete trial to set the search against. {found}."
    gain = f"{((best.val_accuracy or 0) - (defaults.val_accuracy or 0)) * 100:.1f} points"
    gap = behind(best, defaults, ended)
    verdict = f"the search is {gain} above its defaults"
    if gap and gap.is_better:
        verdict = f"the search beat its defaults by {gain}"
    elif gap:
        verdict += ", which is within noise"
    return f"{verdict}. {found}, and the defaults {defaults.val_accuracy:.1%}."
