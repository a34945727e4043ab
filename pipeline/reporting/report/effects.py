"""Figures of what each setting does: its importance, and accuracy against it."""

import warnings
from collections.abc import Sequence

import numpy as np
import optuna
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from ....models.settings import Value
from ....search_spaces.space import Range, is_ordered
from ...search.records import Sweep, TrialRecord
from ...search.sampling import distribution, stored_value
from ...training.results import kept
from .course import legend, series
from .drawing import ACCURACY, COLUMNS, GREY, colour, label, panels, shape
from .parts import Figure, Part
from .standings import method_of

FEWEST_FOR_IMPORTANCE = 8

_FIRST = ("bilinear_dim", "alignment_loss", "k", "alpha", "beta")
_OTHERS_VARY = "The other settings vary from trial to trial, unless the sweep is a grid."


def _judged(sweep: Sweep) -> list[TrialRecord]:
    return [trial for trial in sweep.trials if trial.state in ("complete", "pruned")]


def importances(sweep: Sweep, trials: Sequence[TrialRecord]) -> dict[str, float]:
    """Of one method's trials. PED-ANOVA needs only their order, so pruned ones can take part."""
    domains = sweep.record.space.searched(trials[0].method)
    distributions = {key: distribution(domain) for key, domain in domains.items()}

    def merit(trial: TrialRecord) -> tuple[float, float]:
        survived = 1 if trial.state == "complete" else trial.episodes / trial.budget
        return survived, trial.val_accuracy or 0

    study = optuna.create_study(direction="maximize")
    for rank, trial in enumerate(sorted(trials, key=merit)):
        params = {key: stored_value(domain, trial.params[key]) for key, domain in domains.items()}
        study.add_trial(optuna.create_trial(params=params, distributions=distributions, value=rank))
    with warnings.catch_warnings(action="ignore"):
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)
        return get_param_importances(study, evaluator=evaluator)


def importance(sweep: Sweep) -> list[Part]:
    names, found, is_wanted = series(sweep), {}, False
    for name in names:
        trials = [trial for trial in _judged(sweep) if method_of(trial) == name]
        if trials and len(sweep.searched(trials[0])) > 1:
            is_wanted = True
            if len(trials) >= FEWEST_FOR_IMPORTANCE:
                found[name] = len(trials), importances(sweep, trials)
    needs = f"A method needs {FEWEST_FOR_IMPORTANCE} complete or pruned trials"
    if not found:
        return [f"{needs} for its settings' importance."] if is_wanted else []
    figure, axes = panels(len(found), 3.6, 2.4)
    for panel, (name, (count, shares)) in zip(axes, found.items(), strict=True):
        bars = panel.barh(list(shares), list(shares.values()), color=colour(names.index(name)))
        panel.bar_label(bars, fmt="{:.0%}", padding=2)
        panel.set(title=f"{label(name)}, {count} trials", xlim=(0, 1.1), xticks=[])
        panel.spines["bottom"].set_visible(False)
        panel.invert_yaxis()
    caption = (
        "How far each setting sets a method's best quarter of trials apart from all of them, by "
        "Optuna's PED-ANOVA. Pruned trials rank below those that trained for longer. With a few "
        f"dozen trials, read only the order. {needs} to appear."
    )
    return [Figure("importance", "The settings' importance", figure, caption)]


def against_settings(sweep: Sweep) -> list[Part]:
    space, judged, names = sweep.record.space, _judged(sweep), series(sweep)
    keys = [*dict.fromkeys(key for trial in judged for key in sweep.searched(trial))]
    keys.sort(key=lambda key: (*_FIRST, key).index(key))
    if not keys:
        return []
    figure, axes = panels(len(keys), 3.2, 2.7)
    for index, (panel, key) in enumerate(zip(axes, keys, strict=True)):
        trials = [trial for trial in judged if key in space.searched(trial.method)]
        domains = [space.searched(method)[key] for method in {t.method: 0 for t in trials}]
        places = _places(panel, domains, [trial.params[key] for trial in trials])
        for place, name in enumerate(names):
            for state, face in (("pruned", "none"), ("complete", colour(place))):
                chosen = [method_of(t) == name and t.state == state for t in trials]
                y = np.compress(chosen, [100 * (t.val_accuracy or 0) for t in trials])
                look = {"color": colour(place), "markerfacecolor": face, "markersize": 4.5}
                panel.plot(np.compress(chosen, places), y, shape(place), **look)  # type: ignore[arg-type]
        panel.set(xlabel=key, ylabel="" if index % COLUMNS else ACCURACY)
        if index:
            panel.sharey(axes[0])
    axes[0].autoscale(axis="y")
    hollow = Line2D([], [], color=GREY, marker="o", fillstyle="none", linestyle="", label="pruned")
    handles = legend(sweep, judged) + [hollow] * bool(sweep.count("pruned"))
    figure.legend(handles=handles, loc="outside lower center", ncols=5)
    caption = f"One point for each trial. A pruned one trained for fewer episodes. {_OTHERS_VARY}"
    return [Figure("settings", "Accuracy against each setting", figure, caption)]


def _places(panel: Axes, domains: list[list[Value] | Range], values: list[Value]) -> list[float]:
    """Where the values go on the panel's x axis, which this sets up."""
    if ranges := [domain for domain in domains if isinstance(domain, Range)]:
        if all(each.log for each in ranges):
            _log_x(panel, max(r.high for r in ranges) / min(r.low for r in ranges))
        return list(map(float, values))
    choices = [*dict.fromkeys(c for each in domains if isinstance(each, list) for c in each)]
    if is_ordered(choices):
        choices.sort()
    texts = [label(f"{c:g}" if isinstance(c, float) else str(c).lower(), 24) for c in choices]
    is_crowded = max(map(len, texts)) * len(texts) > 30
    panel.set_xticks(range(len(choices)), texts, rotation=45 * is_crowded)
    panel.set_xlim(-0.5, len(choices) - 0.5)
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(values))
    return [choices.index(value) + shift for value, shift in zip(values, jitter, strict=True)]


def _log_x(panel: Axes, span: float) -> None:
    """Matplotlib's own labels are maths, which `styled` has turned off."""
    panel.set_xscale("log")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if span < 100 else (1,), numticks=6))
    panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    panel.xaxis.set_minor_formatter(NullFormatter())


def factor_plane(sweep: Sweep) -> list[Part]:
    trials = [t for t in _judged(sweep) if {"alpha", "beta"} <= sweep.searched(t).keys()]
    groups = [[t for t in trials if bool(t.pretrained) == aided] for aided in (False, True)]
    if not (groups := [group for group in groups if group]):
        return []
    figure, axes = panels(len(groups), 5, 4)
    for panel, group in zip(axes, groups, strict=True):
        _plane(panel, group)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = (
        "The projection factors that each trial started with. An arrow leads to those that a "
        f"complete trial learned. {_OTHERS_VARY}"
    )
    return [Figure("alpha-beta", "Accuracy over alpha and beta", figure, caption)]


def _plane(panel: Axes, trials: list[TrialRecord]) -> None:
    alpha, beta = (np.array([t.params[key] for t in trials], float) for key in ("alpha", "beta"))
    accuracy = np.array([100 * (trial.val_accuracy or 0) for trial in trials])
    done = np.array([trial.state == "complete" for trial in trials])
    if not done.all():
        panel.scatter(alpha[~done], beta[~done], 20, GREY, marker="x", linewidths=1, label="pruned")
    if done.any():
        scale = Normalize(accuracy[done].min() - 0.1, accuracy[done].max() + 0.1)
        dots = panel.scatter(
            alpha[done], beta[done], 90, accuracy[done], norm=scale, ec="black", label="complete"
        )
        panel.figure.colorbar(dots, label=ACCURACY)
    for trial, *start in zip(trials, alpha, beta, strict=True):
        learned = kept(trial.history).curves
        if trial.state == "complete" and "learned_alpha" in learned and "learned_beta" in learned:
            end = learned["learned_alpha"], learned["learned_beta"]
            arrow = {"arrowstyle": "->", "color": GREY, "shrinkA": 5, "shrinkB": 0}
            panel.annotate("", end, (start[0], start[1]), arrowprops=arrow)
            panel.update_datalim([end])
    panel.autoscale()
    title = label(", ".join(dict.fromkeys(map(method_of, trials))))
    panel.set(xlabel="alpha (queries)", ylabel="beta (support)", title=title)
