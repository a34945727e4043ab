"""What each of the best trial's settings is worth, by the model that the searcher uses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ....models.settings import Value
from ....search_spaces.space import extremes
from ...search.records import Sweep, TrialRecord
from ...search.score_model import Coordinates, ScoreModel, Sites, seen_scores
from ..status import method_of
from ..tables import settings_text
from .drawing import GREY, colour, label, panels
from .leaderboards import series
from .parts import Figure, Part

_MIN_TRIALS = 8  # of a method
_FITS = 12
# Standard deviations to a 95% interval. It is above 1.96, since the model's own fit is uncertain.
_QUANTILE = 2.5


class Effect(NamedTuple):
    """The accuracy that is lost if one key takes another value, with its 95% interval."""

    key: str
    value: Value
    loss: float
    margin: float


def effects_of(
    sweep: Sweep, params: Mapping[str, Value], changes: Sequence[tuple[str, Value]]
) -> list[Effect]:
    """Forecast what training to the end would measure, with `params` and with each change."""
    coordinates, trials = Coordinates(sweep.record.space), sweep.scored_trials
    numbers, shares, scores = seen_scores(trials)
    features = coordinates.features(np.array([coordinates.row(t.params) for t in trials]))
    seen, random = Sites(features[numbers], shares, numbers), np.random.default_rng(0)
    points = [params, *({**params, key: value} for key, value in changes)]
    features = coordinates.features(np.array([coordinates.row(point) for point in points]))
    # Each is a new run, so the luck that helped a trial to be the best is not counted as a gain.
    runs = Sites(features, np.ones(len(points)), -1 - np.arange(len(points)))
    losses, variances = [], []
    for _ in range(_FITS):
        means, covariance = ScoreModel.fit(seen, scores, coordinates.owners, random).joint(runs)
        losses.append(means[0] - means[1:])
        variances.append((covariance[0, 0] + covariance.diagonal() - 2 * covariance[0])[1:])
    margins = _QUANTILE * np.sqrt(np.mean(variances, 0) + np.var(losses, 0))
    return [
        Effect(*change, float(loss), float(margin))
        for change, loss, margin in zip(changes, np.mean(losses, 0), margins, strict=True)
    ]


def importances(sweep: Sweep, best: TrialRecord) -> list[Effect]:
    """Put each of a trial's searched keys back to its default, and list the largest loss first.

    A key that is at its default is given the value that would lose most instead. A key
    that no trial varied is left out.
    """
    default, domains = _defaults(sweep, best), sweep.record.space.searched(best.method)
    own = [trial for trial in sweep.scored_trials if trial.method == best.method]
    changes = [
        (key, other)
        for key, value in sweep.searched(best).items()
        for other in (extremes(domains[key]) if value == default[key] else [default[key]])
        if other != value and any(trial.params[key] != value for trial in own)
    ]
    ranked = sorted(effects_of(sweep, best.params, changes), key=lambda effect: effect.loss)
    return sorted({each.key: each for each in ranked}.values(), key=lambda effect: -effect.loss)


def _defaults(sweep: Sweep, trial: TrialRecord) -> dict[str, Value]:
    return next(each.params for each in sweep.trials if each.method == trial.method)


def importance(sweep: Sweep) -> list[Part]:
    """Draw the settings' effects for each method, or say why they are not known."""
    names, scored = series(sweep), [method_of(trial) for trial in sweep.scored_trials]
    leaders = {method_of(trial): trial for trial in reversed(sweep.ranking)}
    searched = {method_of(t) for t in sweep.scored_trials if len(sweep.searched(t)) > 1}
    shown = [n for n in names if n in searched & leaders.keys() and scored.count(n) >= _MIN_TRIALS]
    parts: list[Part] = []
    if found := {name: each for name in shown if (each := importances(sweep, leaders[name]))}:
        figure, axes = panels(len(found), 5, 0.27 * max(map(len, found.values())) + 1.2, 2)
        for panel, (name, effects) in zip(axes, found.items(), strict=True):
            _draw_bars(panel, effects, _defaults(sweep, leaders[name]), colour(names.index(name)))
            panel.set_title(f"{label(name, 20)}, trial {leaders[name].number}")
            if panel is not axes[0]:
                panel.sharex(axes[0])
        axes[0].autoscale(axis="x")
        caption = (
            "The points that each method's best trial would lose if one setting took the value "
            "shown. A filled bar puts the setting back to its default. A hollow bar is for a "
            "setting that is at its default already, and shows its worst other value. These are "
            "forecasts by a model of all the trials. Each line is a 95% interval for what "
            "training both ways would measure, so a line that crosses 0 shows no sure effect. "
            "A setting that no trial varied is left out."
        )
        parts.append(Figure("importance", "What each setting is worth", figure, caption))
    if lacking := [name for name in names if name in searched and name not in found]:
        parts.append(
            f"What the settings are worth is not known for {', '.join(lacking)}. It takes "
            f"{_MIN_TRIALS} trials of a method, one of them complete."
        )
    return parts


def _draw_bars(panel: Axes, effects: list[Effect], default: dict[str, Value], ink: str) -> None:
    panel.barh(
        range(len(effects)),
        [100 * effect.loss for effect in effects],
        xerr=[100 * effect.margin for effect in effects],
        color=[ink if effect.value == default[effect.key] else "none" for effect in effects],
        edgecolor=ink,
        error_kw={"elinewidth": 1},
        tick_label=[label(settings_text({effect.key: effect.value}), 28) for effect in effects],
    )
    panel.axvline(0, color=GREY, linewidth=0.6)
    panel.set_xlabel("Points lost")
    panel.invert_yaxis()
