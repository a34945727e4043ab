"""How far each setting moves accuracy, when there are hardly more trials than settings.

A score is taken as a sum of one effect for each setting, and noise. It is not known which settings
have an effect at all, so the fits of their subsets are averaged, each by how probable it is.
Settings that only ever changed together then share the credit, and neither is sure.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy.special import expit, logsumexp, softmax

from ....models.settings import Value
from ....search_spaces.space import Range, is_ordered, nearest
from ...search.records import Sweep, TrialRecord
from ...search.scheduler import final_score
from ..status import method_of
from .drawing import colour, label, panels
from .leaderboards import series
from .parts import Figure, Part

Array = NDArray[np.float64]

_PRIOR_ODDS = 0.5  # that a setting has an effect
_SIGNALS = np.geomspace(1, 1000, 7)[:, None]  # an effect's variance, in units of the noise's
_UNEVEN = range(4, 13)  # lists of so many numbers may fit no parabola, and are short enough
_ROUNDS, _BURN_IN = 500, 50  # of Gibbs sampling over the subsets

_MIN_TRIALS = 8
SURE = 0.9  # the chance of an effect from which a setting is said to have mattered


class Effect(NamedTuple):
    size: float  # between the best and the worst value that was tried
    chance: float  # that the setting has any


def additive_effects(
    domains: Mapping[str, list[Value] | Range],
    points: Sequence[Mapping[str, Value]],
    scores: Sequence[float],
) -> dict[str, Effect]:
    """Estimate each setting's effect on the scores, which must not all be equal.

    A point leaves out a key that does not apply to it.
    """
    blocks = [_columns(domain, [p.get(key) for p in points]) for key, domain in domains.items()]
    owners = np.repeat(range(len(blocks)), [block.shape[1] for block in blocks])
    chances, weights = _averaged_fit(np.hstack(blocks), owners, np.array(scores) - np.mean(scores))
    return {
        key: Effect(float(np.ptp(blocks[place] @ weights[owners == place])), float(chances[place]))
        for place, key in enumerate(domains)
    }


def _columns(domain: list[Value] | Range, values: list[Value | None]) -> Array:
    """Make a setting's centred columns: one for each choice, or a number's slope and bend."""
    given = [nearest(domain, value) for value in values if value is not None]
    parts = []
    if isinstance(domain, list) and (not is_ordered(domain) or len(domain) in _UNEVEN):
        choices = dict.fromkeys(given)
        parts.append(np.array([[value == each for each in choices] for value in given], float))
    if isinstance(domain, Range) or is_ordered(domain):
        x = _places(domain, given)
        parts.append(np.column_stack([x, x**2]) / np.sqrt(2))  # the ends differ as two words do
    used = np.hstack(parts) / np.sqrt(len(parts))
    columns = np.zeros((len(values), used.shape[1]))
    columns[[value is not None for value in values]] = used - used.mean(0)
    return columns


def _places(domain: list[Value] | Range, values: list[Value]) -> Array:
    """Map values to between -1 and 1, on the scale that the sampler searches."""
    if isinstance(domain, list):
        return np.linspace(-1, 1, len(domain))[[domain.index(value) for value in values]]
    numbers = np.array([domain.low, domain.high, *values], float)
    numbers = np.log(numbers) if domain.log else numbers
    return np.interp(numbers[2:], numbers[:2], [-1, 1])


def _averaged_fit(columns: Array, owners: NDArray[np.int_], scores: Array) -> tuple[Array, Array]:
    """Return each setting's chance of an effect, and each column's expected weight."""
    gram, products = columns.T @ columns, scores @ columns

    @cache
    def fit(subset: frozenset[int]) -> tuple[float, Array]:
        """Return a ridge regression's log evidence and weights, with the noise integrated out."""
        chosen, weights = np.isin(owners, list(subset)), np.zeros(len(owners))
        spreads, axes = np.linalg.eigh(gram[np.ix_(chosen, chosen)])
        along = products[chosen] @ axes
        ridge = along / (spreads + 1 / _SIGNALS)
        misfit = (len(scores) - 1) * np.log(scores @ scores - ridge @ along)
        evidence = -(np.log1p(_SIGNALS * spreads).sum(1) + misfit) / 2
        weights[chosen] = axes @ (softmax(evidence) @ ridge)
        return float(logsumexp(evidence)), weights

    random, subset = np.random.default_rng(0), frozenset[int]()
    chances, weights = np.zeros((_ROUNDS, owners[-1] + 1)), np.zeros((_ROUNDS, len(owners)))
    for turn, key in np.ndindex(chances.shape):
        wider, narrower = subset | {key}, subset - {key}
        chances[turn, key] = expit(fit(wider)[0] - fit(narrower)[0] + np.log(_PRIOR_ODDS))
        subset = wider if random.random() < chances[turn, key] else narrower
        weights[turn] = fit(subset)[1]
    return chances[_BURN_IN:].mean(0), weights[_BURN_IN:].mean(0)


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
