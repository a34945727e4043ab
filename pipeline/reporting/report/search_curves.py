"""Figures of how a search went: its best score against compute, and its learning curves."""

from bisect import bisect_right
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ...search.records import Sweep, TrialRecord
from ..status import method_of
from .drawing import ACCURACY, GREY, add_legend, colour, label, panels, shape
from .leaderboards import series
from .parts import Figure, Part

_MAX_CURVES = 200


def legend(sweep: Sweep, trials: list[TrialRecord]) -> list[Line2D]:
    shown = set(map(method_of, trials))
    return [
        Line2D([], [], color=colour(place), marker=shape(place), linestyle="", label=label(name))
        for place, name in enumerate(series(sweep))
        if name in shown
    ]


def compute_at_ends(sweep: Sweep) -> dict[int, float]:
    """Find the seconds that all workers had spent when each complete trial was last scored."""
    spells = sorted(
        (evaluation.time, evaluation.seconds - before)
        for trial in sweep.trials
        for evaluation, before in zip(
            trial.history, [0, *(e.seconds for e in trial.history)], strict=False
        )
    )
    times, totals = [time for time, _ in spells], list(accumulate(spent for _, spent in spells))
    return {t.number: totals[bisect_right(times, t.history[-1].time) - 1] for t in sweep.ranking}


def search_curves(sweep: Sweep) -> list[Part]:
    """Draw the best score against compute, and each trial's learning curve."""
    scored = [trial for trial in sweep.trials if trial.history]
    if not scored:
        return []
    figure, axes = panels(2 if sweep.best else 1, 4.6, 3.4)
    _curves(axes[-1], sweep, scored)
    caption = "Each trial's score as it trained. A faint curve ends where its trial was stopped."
    if sweep.best:
        _progress(axes[0], sweep)
        caption = (
            "First: each complete trial, at the time that all workers had by then spent on all "
            "trials. The line is the best so far, and a star is a method's defaults. "
            f"Second: {caption[0].lower()}{caption[1:]}"
        )
    add_legend(figure, legend(sweep, scored))
    return [Figure("progress", "The best score against compute", figure, caption)]


def _progress(axes: Axes, sweep: Sweep) -> None:
    spent, names = compute_at_ends(sweep), series(sweep)
    longest = max(spent.values())
    unit, size = ("hours", 3600) if longest > 7200 else ("minutes", 60)
    for is_pretrained, style in ((False, "-"), (True, "--")):
        trials = [trial for trial in sweep.ranking if bool(trial.pretrained) == is_pretrained]
        trials.sort(key=lambda trial: spent[trial.number])
        x = [spent[trial.number] / size for trial in trials]
        y = [100 * (trial.val_accuracy or 0) for trial in trials]
        if trials:
            best = [*accumulate(y, max), max(y)]
            axes.step([*x, longest / size], best, style, where="post", color=GREY)
        for trial, *point in zip(trials, x, y, strict=True):
            place = names.index(method_of(trial))
            marker, area = ("*", 120) if trial.is_default else (shape(place), 25)
            axes.scatter(point[0], point[1], area, colour(place), marker=marker, zorder=3)
    axes.set(xlabel=f"Workers' time ({unit})", ylabel=ACCURACY, xlim=(0, None))


def _curves(axes: Axes, sweep: Sweep, scored: list[TrialRecord]) -> None:
    names = series(sweep)
    are_alike = len({trial.episode_images for trial in scored}) == 1
    for trial in scored[:: len(scored) // _MAX_CURVES + 1]:
        unit = 1 if are_alike else trial.episode_images / 1000
        axes.plot(
            [evaluation.episodes * unit for evaluation in trial.history],
            [100 * evaluation.score.accuracy for evaluation in trial.history],
            color=colour(names.index(method_of(trial))),
            alpha=0.9 if trial.state == "complete" else 0.35,
            linewidth=1,
            marker=".",
            markevery=[-1],
        )
    across = "Training episodes" if are_alike else "Training images (thousands)"
    axes.set(xlabel=across, ylabel=ACCURACY, xlim=(0, None))
