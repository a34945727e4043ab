"""Searching each method in turn, by TPE on that method's own trials.

Over all methods at once, TPE counts every trial of a trailing method as bad, and so tunes it no
better than at random.
"""

import statistics
from collections import Counter
from collections.abc import Collection, Sequence

import optuna
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from ....models.settings import Value
from ....search_spaces.space import Range, Space, nearest
from .distributions import distribution, stored_value, suggest
from .records import TrialRecord

_FEWEST_MODELLED = 4  # of a method's trials. Until they have ended, it is drawn at random.


def next_method(space: Space, trials: Collection[TrialRecord]) -> str:
    """The one with the fewest trials. One that searches nothing would only repeat its defaults."""
    counts = Counter(trial.method for trial in trials)
    methods = [method for method in space.methods if space.searched(method)] or space.methods
    return min(methods, key=counts.__getitem__)


def draw_point(
    space: Space, method: str, trials: Collection[TrialRecord], seed: int
) -> dict[str, Value]:
    domains, own = space.searched(method), [trial for trial in trials if trial.method == method]
    complete = [trial for trial in own if trial.state == "complete"]
    tpe = TPESampler(seed=seed, n_startup_trials=_FEWEST_MODELLED, multivariate=True)
    study = optuna.create_study(direction="maximize", sampler=tpe)
    for trial in own:
        # Optuna would rank pruned trials by their episodes, which a budget in images makes unequal.
        score = None if trial.state == "unfinished" else final_score(trial, complete)
        study.add_trial(_as_optuna_trial(trial, domains, score))
    asked = study.ask()
    return {key: suggest(asked, key, domain) for key, domain in domains.items()}


def _as_optuna_trial(
    trial: TrialRecord, domains: dict[str, list[Value] | Range], score: float | None
) -> optuna.trial.FrozenTrial:
    return optuna.create_trial(
        state=TrialState.RUNNING if score is None else TrialState.COMPLETE,
        params={k: stored_value(d, nearest(d, trial.params[k])) for k, d in domains.items()},
        distributions={key: distribution(domain) for key, domain in domains.items()},
        value=score,
    )


def final_score(trial: TrialRecord, complete: Sequence[TrialRecord]) -> float:
    """A trial's score. A pruned one's is raised by what complete ones gained after that point."""

    def gain(other: TrialRecord) -> float:
        # Of the evaluations, the nearest in share: rounding parts those of unequal budgets.
        shares = [abs(e.episodes / other.budget - trial.share) for e in other.history]
        early = other.history[: shares.index(min(shares)) + 1]
        return (other.val_accuracy or 0) - max(e.score.accuracy for e in early)

    if trial.state == "failed":
        return 0.0
    further = statistics.median(map(gain, complete)) if trial.state == "pruned" and complete else 0
    return (trial.val_accuracy or 0) + further
