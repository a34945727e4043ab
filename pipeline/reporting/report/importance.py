"""How much of the spread in accuracy each setting accounts for."""

import warnings
from collections.abc import Sequence

import optuna
from optuna.importance import FanovaImportanceEvaluator, get_param_importances

from ...search.study.optuna_study import quiet_optuna
from ...search.study.own_trials import as_optuna_trial, final_score
from ...search.study.records import Sweep, TrialRecord
from .drawing import colour, label, panels
from .leaderboards import method_of
from .parts import Figure, Part
from .search_curves import series

_MIN_TRIALS, _MAX_TRIALS = 8, 300  # trials


@quiet_optuna()
def importances(sweep: Sweep, trials: Sequence[TrialRecord]) -> dict[str, float]:
    """Each setting's importance for one method. Empty if its trials are too few or too alike."""
    trials = trials[:: len(trials) // _MAX_TRIALS + 1]
    complete = [trial for trial in trials if trial.state == "complete"]
    if len(trials) < _MIN_TRIALS or not complete:
        return {}
    scores = [final_score(trial, complete) for trial in trials]
    if len({str(sweep.searched(trial)) for trial in trials}) == 1:
        return {}
    if max(scores) - min(scores) <= 2 * max(t.score.ci95 for t in complete if t.score):
        return {}
    searched = sweep.record.space.searched(trials[0].method)
    domains = {key: searched[key] for trial in trials for key in sweep.searched(trial)}
    study = optuna.create_study()
    for trial, score in zip(trials, scores, strict=True):
        study.add_trial(as_optuna_trial(trial, domains, score))
    with warnings.catch_warnings(action="ignore"):
        evaluator = FanovaImportanceEvaluator(n_trees=32, max_depth=8, seed=0)
        return get_param_importances(study, evaluator=evaluator)


def importance(sweep: Sweep) -> list[Part]:
    names, found = series(sweep), {}
    for name in names:
        trials = [trial for trial in sweep.scored_trials if method_of(trial) == name]
        if trials and len(sweep.searched(trials[0])) > 1:
            found[name] = len(trials), importances(sweep, trials)
    parts: list[Part] = []
    if shown := {name: each for name, each in found.items() if each[1]}:
        most_bars = max(len(shares) for _, shares in shown.values())
        figure, axes = panels(len(shown), 3.6, max(2.4, 0.24 * most_bars))
        for panel, (name, (count, shares)) in zip(axes, shown.items(), strict=True):
            bars = panel.barh(list(shares), list(shares.values()), color=colour(names.index(name)))
            panel.bar_label(bars, fmt="{:.0%}", padding=2)
            panel.set(title=f"{label(name)}, {count} trials", xlim=(0, 1.15), xticks=[])
            panel.spines["bottom"].set_visible(False)
            panel.invert_yaxis()
        caption = (
            "Each setting's share of the variance in accuracy that settings explain singly, by "
            "Optuna's fANOVA. A pruned trial is credited with what complete ones gained after "
            "that point. With a few dozen trials, the shares are rough, and settings that changed "
            "together may take one another's."
        )
        parts.append(Figure("importance", "The settings' importance", figure, caption))
    if lacking := [name for name in found if name not in shown]:
        parts.append(
            f"The settings' importance is not known for {', '.join(lacking)}. It takes "
            f"{_MIN_TRIALS} trials, one of them complete, whose scores differ by more than their "
            "intervals."
        )
    return parts
