"""How much of the spread in accuracy each setting accounts for."""

import statistics
import warnings
from collections.abc import Sequence

import optuna
from optuna.importance import FanovaImportanceEvaluator, get_param_importances

from ...search.records import Sweep, TrialRecord
from ...search.sampling import distribution, stored_value
from .course import series
from .drawing import colour, label, panels
from .parts import Figure, Part
from .standings import method_of

_FEWEST, _MOST = 8, 300  # trials


def final_score(trial: TrialRecord, complete: Sequence[TrialRecord]) -> float:
    """A pruned trial is credited with what the complete ones went on to gain from that point."""

    def gain(other: TrialRecord) -> float:
        share = trial.episodes / trial.budget
        early = [e for e in other.history if e.episodes / other.budget <= share]
        then = max(e.score.accuracy for e in early or other.history[:1])
        return (other.val_accuracy or 0) - then

    further = statistics.median(map(gain, complete)) if trial.state == "pruned" else 0
    return (trial.val_accuracy or 0) + further


def importances(sweep: Sweep, trials: Sequence[TrialRecord]) -> dict[str, float]:
    """Of one method's trials. Empty if there are too few, or their scores are too alike."""
    trials = trials[:: len(trials) // _MOST + 1]
    complete = [trial for trial in trials if trial.state == "complete"]
    if len(trials) < _FEWEST or not complete:
        return {}
    scores = [final_score(trial, complete) for trial in trials]
    if max(scores) - min(scores) <= 2 * max(t.score.ci95 for t in complete if t.score):
        return {}
    domains = sweep.record.space.searched(trials[0].method)
    kinds = {key: distribution(domain) for key, domain in domains.items()}
    study = optuna.create_study()
    for trial, score in zip(trials, scores, strict=True):
        params = {key: stored_value(domain, trial.params[key]) for key, domain in domains.items()}
        study.add_trial(optuna.create_trial(params=params, distributions=kinds, value=score))
    with warnings.catch_warnings(action="ignore"):
        evaluator = FanovaImportanceEvaluator(n_trees=32, max_depth=8, seed=0)
        return get_param_importances(study, evaluator=evaluator)


def importance(sweep: Sweep) -> list[Part]:
    names, found = series(sweep), {}
    for name in names:
        trials = [trial for trial in sweep.judged if method_of(trial) == name]
        if trials and len(sweep.searched(trials[0])) > 1:
            found[name] = len(trials), importances(sweep, trials)
    parts: list[Part] = []
    if shown := {name: each for name, each in found.items() if each[1]}:
        figure, axes = panels(len(shown), 3.6, 2.4)
        for panel, (name, (count, shares)) in zip(axes, shown.items(), strict=True):
            bars = panel.barh(list(shares), list(shares.values()), color=colour(names.index(name)))
            panel.bar_label(bars, fmt="{:.0%}", padding=2)
            panel.set(title=f"{label(name)}, {count} trials", xlim=(0, 1.15), xticks=[])
            panel.spines["bottom"].set_visible(False)
            panel.invert_yaxis()
        caption = (
            "Each setting's share of the variance in accuracy that settings explain singly, by "
            "Optuna's fANOVA. A pruned trial is credited with what complete ones gained after "
            "that point. With a few dozen trials, the shares are rough."
        )
        parts.append(Figure("importance", "The settings' importance", figure, caption))
    if lacking := [name for name in found if name not in shown]:
        parts.append(
            f"The settings' importance is not known for {', '.join(lacking)}. It takes {_FEWEST} "
            "trials, one of them complete, whose scores differ by more than their intervals."
        )
    return parts
