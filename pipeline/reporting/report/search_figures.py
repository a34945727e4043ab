"""Figures of a search: its progress, its learning curves, and accuracy against each setting."""

from bisect import bisect_right
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from matplotlib.transforms import offset_copy

from ....models.settings import Value
from ....search_spaces.space import Range, is_ordered
from ...search.records import Sweep, TrialRecord
from ...training.scores import best_evaluation
from ..status import method_of
from .drawing import ACCURACY, COLUMNS, GREY, add_legend, colour, label, panels, shape
from .importance import importance
from .leaderboards import findings, leaderboards, series, summary
from .parts import Figure, Part, Section

_MAX_CURVES = 200
_STOPPED = "pruned or paused"
_DOT = 4.5  # points wide

_FIRST = ("bilinear_dim", "alignment_loss", "k", "alpha", "beta")
_OTHERS_VARY = "The other settings vary from trial to trial, unless the sweep is a grid."


def study_sections(sweep: Sweep) -> list[Section]:
    """Make the sections that need only a sweep's study, and neither its pack nor checkpoints."""
    sections = [
        Section("What the search found", [*findings(sweep), *summary(sweep)]),
        Section("Leaderboard", leaderboards(sweep)),
        Section("The search", search_curves(sweep)),
        Section(
            "The settings", [*importance(sweep), *against_settings(sweep), *factor_plane(sweep)]
        ),
    ]
    return [section for section in sections if section.parts]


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


def against_settings(sweep: Sweep) -> list[Part]:
    """Draw accuracy against each searched setting."""
    space, scored_trials = sweep.record.space, sweep.scored_trials
    keys = [*dict.fromkeys(key for trial in scored_trials for key in sweep.searched(trial))]
    keys.sort(key=lambda key: (*_FIRST, key).index(key))
    if not keys:
        return []
    figure, axes = panels(len(keys), *((3.2, 2.7) if len(keys) > 1 else (5.5, 3.8)))
    for index, (panel, key) in enumerate(zip(axes, keys, strict=True)):
        trials = [trial for trial in scored_trials if key in sweep.searched(trial)]
        domains = [space.searched(method)[key] for method in {t.method: 0 for t in trials}]
        places = _places(panel, domains, [trial.params[key] for trial in trials])
        _dots(panel, sweep, trials, places)
        panel.set(xlabel=key, ylabel="" if index % COLUMNS else ACCURACY)
        if index:
            panel.sharey(axes[0])
    axes[0].autoscale(axis="y")
    hollow = Line2D([], [], color=GREY, marker="o", fillstyle="none", linestyle="", label=_STOPPED)
    drawn = [trial for trial in scored_trials if sweep.searched(trial)]
    add_legend(
        figure, legend(sweep, drawn) + ([hollow] if len(scored_trials) > len(sweep.ranking) else [])
    )
    caption = (
        "One point for each trial, with a ring around each method's best. A hollow one trained for "
        f"less. Methods are set slightly apart, so that none hides another. {_OTHERS_VARY}"
    )
    return [Figure("settings", "Accuracy against each setting", figure, caption)]


def _dots(panel: Axes, sweep: Sweep, trials: list[TrialRecord], places: list[float]) -> None:
    names, leaders = series(sweep), {trial.number for trial in sweep.best_by_method}
    points = np.column_stack([places, [100 * (trial.val_accuracy or 0) for trial in trials]])
    panel.update_datalim(points)  # which the shifted dots would not do
    shown = [name for name in names if name in set(map(method_of, trials))]
    gap = min(_DOT, 3 * _DOT / len(shown))
    for order, name in enumerate(shown):
        shift, place = gap * (order - (len(shown) - 1) / 2), names.index(name)
        shifted = offset_copy(panel.transData, panel.get_figure(root=True), shift, units="points")
        for chosen, size, face in (
            ([trial.state != "complete" for trial in trials], _DOT, "none"),
            ([trial.state == "complete" for trial in trials], _DOT, colour(place)),
            ([trial.number in leaders for trial in trials], 2.2 * _DOT, "none"),
        ):
            x, y = points[np.logical_and(chosen, [method_of(t) == name for t in trials])].T
            panel.plot(
                x, y, shape(place), color=colour(place), ms=size, mfc=face, transform=shifted
            )
    panel.autoscale_view()


def _places(panel: Axes, domains: list[list[Value] | Range], values: list[Value]) -> list[float]:
    """Set up the panel's x axis, and return where the values go on it."""
    ranges = [domain for domain in domains if isinstance(domain, Range)]
    # One method's key may be a number, and another's of that name a word.
    if ranges and is_ordered(values):
        if all(each.log for each in ranges):
            _log_x(panel, max(r.high for r in ranges) / min(r.low for r in ranges))
        return list(map(float, values))
    choices = [*dict.fromkeys(c for each in domains if isinstance(each, list) for c in each)]
    choices = [*dict.fromkeys([*choices, *values])]
    if is_ordered(choices):
        choices.sort()
    texts = [label(f"{c:g}" if isinstance(c, float) else str(c).lower(), 24) for c in choices]
    is_crowded = max(map(len, texts)) * len(texts) > 30
    panel.set_xticks(range(len(choices)), texts, rotation=45 if is_crowded else 0)
    panel.set_xlim(-0.5, len(choices) - 0.5)
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(values))
    return [choices.index(value) + shift for value, shift in zip(values, jitter, strict=True)]


def _log_x(panel: Axes, span: float) -> None:
    """Make the x axis logarithmic. Matplotlib's own labels need maths, which `styled` turns off."""
    panel.set_xscale("log")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if span < 100 else (1,), numticks=6))
    panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    panel.xaxis.set_minor_formatter(NullFormatter())


def factor_plane(sweep: Sweep) -> list[Part]:
    """Draw accuracy over NDPNet's alpha and beta, if the sweep searched both."""
    trials = [t for t in sweep.scored_trials if {"alpha", "beta"} <= sweep.searched(t).keys()]
    trials = [trial for trial in trials if "learn_factors" in trial.params]  # NDPNet's head
    groups = [[t for t in trials if bool(t.pretrained) == aided] for aided in (False, True)]
    if not (groups := [group for group in groups if group]):
        return []
    figure, axes = panels(len(groups), 5, 4)
    for panel, group in zip(axes, groups, strict=True):
        _plane(panel, group)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = (
        "The projection factors that each trial started with. Where trials share them, the best "
        f"one is shown. An arrow leads to those that a complete trial learned. {_OTHERS_VARY}"
    )
    return [Figure("alpha-beta", "Accuracy over alpha and beta", figure, caption)]


def _plane(panel: Axes, trials: list[TrialRecord]) -> None:
    trials = sorted(trials, key=lambda trial: trial.val_accuracy or 0)  # the best is drawn on top
    alpha, beta = (np.array([t.params[key] for t in trials], float) for key in ("alpha", "beta"))
    accuracy = np.array([100 * (trial.val_accuracy or 0) for trial in trials])
    done = np.array([trial.state == "complete" for trial in trials])
    if not done.all():
        panel.scatter(alpha[~done], beta[~done], 20, GREY, marker="x", linewidths=1, label=_STOPPED)
    if done.any():
        scale = Normalize(accuracy[done].min() - 0.1, accuracy[done].max() + 0.1)
        dots = panel.scatter(
            alpha[done], beta[done], 90, accuracy[done], norm=scale, ec="black", label="complete"
        )
        panel.figure.colorbar(dots, label=ACCURACY)
    for trial, *start in zip(trials, alpha, beta, strict=True):
        learned = best_evaluation(trial.history).curves
        if trial.state == "complete" and "learned_alpha" in learned and "learned_beta" in learned:
            end = learned["learned_alpha"], learned["learned_beta"]
            arrow = {"arrowstyle": "->", "color": GREY, "shrinkA": 5, "shrinkB": 0}
            panel.annotate("", end, (start[0], start[1]), arrowprops=arrow)
            panel.update_datalim([end])
    panel.autoscale()
    panel.locator_params(nbins=6)
    title = label(", ".join(dict.fromkeys(map(method_of, trials))))
    panel.set(xlabel="alpha (queries)", ylabel="beta (support)", title=title)
