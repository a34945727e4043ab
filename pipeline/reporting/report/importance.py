"""How far each setting moves accuracy, and whether the trials can tell."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from ...search.records import Sweep, TrialRecord
from ...search.scheduler import final_score
from ..status import method_of
from .additive_model import Effect, additive_effects
from .drawing import colour, label, panels
from .leaderboards import series
from .parts import Figure, Part

_MIN_TRIALS = 8
SURE = 0.9  # the chance of an effect from which a setting is said to have mattered


def importances(sweep: Sweep, trials: Sequence[TrialRecord]) -> dict[str, Effect]:
    """Estimate the settings' effects in one method's trials, with the largest first.

    The result is empty if the trials are too few or too alike.
    """
    complete = [trial for trial in trials if trial.state == "complete"]
    if len(trials) < _MIN_TRIALS or not complete:
        return {}
    scores = [final_score(trial, complete) for trial in trials]
    points = [sweep.searched(trial) for trial in trials]
    if all(point == points[0] for point in points):
        return {}
    if max(scores) - min(scores) <= 2 * max(t.score.ci95 for t in complete if t.score):
        return {}
    searched = sweep.record.space.searched(trials[0].method)
    domains = {key: searched[key] for point in points for key in point}
    effects = additive_effects(domains, points, scores)
    return dict(sorted(effects.items(), key=lambda each: -each[1].size))


def importance(sweep: Sweep) -> list[Part]:
    """Draw the settings' effects for each method, or say why they are not known."""
    names, found = series(sweep), {}
    for name in names:
        trials = [trial for trial in sweep.scored_trials if method_of(trial) == name]
        if trials and len(sweep.searched(trials[0])) > 1:
            found[name] = len(trials), importances(sweep, trials)
    parts: list[Part] = []
    if shown := {name: each for name, each in found.items() if each[1]}:
        most_bars = max(len(effects) for _, effects in shown.values())
        figure, axes = panels(len(shown), 3.6, max(2.4, 0.24 * most_bars + 0.4))
        largest = max(effect.size for _, effects in shown.values() for effect in effects.values())
        for panel, (name, (count, effects)) in zip(axes, shown.items(), strict=True):
            _draw_bars(panel, effects, colour(names.index(name)))
            panel.set(title=f"{label(name)}, {count} trials", xlim=(0, max(120 * largest, 1)))
        caption = (
            "The points between each setting's best and worst tried value, in a model that adds up "
            f"their effects. A bar is filled if the model gives the setting a {SURE:.0%} chance or "
            "more of having any effect. With few trials, a hollow one may matter too. "
            "A pruned trial is credited with what complete ones gained after that point, so "
            "pruning overstates a setting that starts faster."
        )
        parts.append(Figure("importance", "The settings' importance", figure, caption))
    if lacking := [name for name in found if name not in shown]:
        parts.append(
            f"The settings' importance is not known for {', '.join(lacking)}. It takes "
            f"{_MIN_TRIALS} trials, one of them complete, whose scores differ by more than their "
            "intervals."
        )
    return parts


def _draw_bars(panel: Axes, effects: dict[str, Effect], ink: str) -> None:
    points = [100 * effect.size for effect in effects.values()]
    faces = [ink if effect.chance >= SURE else "none" for effect in effects.values()]
    bars = panel.barh(list(effects), points, color=faces, edgecolor=ink)
    panel.bar_label(bars, fmt="{:.1f}", padding=2)
    panel.set_xlabel("Points of validation accuracy")
    panel.invert_yaxis()
