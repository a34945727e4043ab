"""A sweep's trials as tables, what they cost, and whether the search beat the defaults."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ....models.settings import Value
from ...deployment.model_card import PairedGain
from ...search.records import Sweep, TrialRecord
from ...tracking.gate import paired_gain
from ...training.scores import best_evaluation, scope_notes
from ..status import method_of, state_of, tally
from ..tables import counted, pretrained_note, settings_text
from .parts import Part, Table


def series(sweep: Sweep) -> list[str]:
    """List the sweep's methods, in the order that gives each one colour in all figures."""
    return list(dict.fromkeys(map(method_of, sweep.trials)))


def seconds(trial: TrialRecord) -> float:
    """Return the time that a trial's worker spent in fine-tuning, training and scoring."""
    return trial.history[-1].seconds if trial.history else 0.0


def duration(total: float) -> str:
    if total < 100:
        return f"{total:.0f} s"
    return f"{total / 60:.0f} min" if total < 6000 else f"{total / 3600:,.1f} h"


def saved_by_pruning(sweep: Sweep) -> float:
    """Return the share of ended trials' training that pruning saved. A failure saves none."""
    saved = spent = 0
    for trial in sweep.trials:
        if trial.state != "unfinished":
            done = trial.budget if trial.state == "failed" else trial.episodes
            spent += done * trial.episode_images
        if trial.state == "pruned":
            saved += (trial.budget - trial.episodes) * trial.episode_images
    return saved / (saved + spent) if saved else 0.0


def summary(sweep: Sweep) -> list[str]:
    """Say how far a sweep has got, and what it has cost."""
    lines = [f"On pack {sweep.record.pack_digest[:12]}: {tally(sweep)}."]
    if sweep.driver or sweep.remaining:
        lines[0] += " It is still running." if sweep.driver else " It has stopped."
    if spent := sum(map(seconds, sweep.trials)):
        episodes = counted(sum(trial.episodes for trial in sweep.trials), "episode")
        time = duration(spent)
        lines.append(f"The trials trained for {episodes}, and took {time} of workers' time.")
        if saving := saved_by_pruning(sweep):
            lines[1] += f" Pruning saved {saving:.0%} of the training."
    return lines


def leaderboards(sweep: Sweep) -> list[Part]:
    """Tabulate the trials. Pretrained ones are ranked apart, and pruned ones are not ranked."""
    scratch = [trial for trial in sweep.ranking if not trial.pretrained]
    aided = [trial for trial in sweep.ranking if trial.pretrained]
    parts: list[Part] = [] if sweep.best else ["No trial is complete."]
    if scratch:
        parts.append(_ranked(sweep, scratch, "leaderboard", "Complete trials"))
    if aided:
        name = "leaderboard-pretrained" if scratch else "leaderboard"
        parts.append(_ranked(sweep, aided, name, "Complete trials on a pretrained encoder"))
    if pruned := [trial for trial in sweep.trials if trial.state == "pruned"]:
        pruned.sort(key=lambda t: (bool(t.pretrained), -round(t.share, 2), -(t.val_accuracy or 0)))
        note = "Their scores are from when they were stopped, so they do not rank with the others."
        parts.append(_unranked(sweep, pruned, "pruned", "Pruned trials", [note]))
    for state in ("failed", "unfinished"):
        if trials := [trial for trial in sweep.trials if trial.state == state]:
            parts.append(_unranked(sweep, trials, state, f"{state.capitalize()} trials", []))
    return parts


def behind(best: TrialRecord, trial: TrialRecord, competing_trials: int) -> PairedGain | None:
    """Measure how far `trial` is behind `best`, which was picked from `competing_trials`."""
    ours, theirs = best_evaluation(best.history), best_evaluation(trial.history)
    if trial is best or not ours.by_class or not theirs.by_class:
        return None
    return paired_gain(
        np.subtract(ours.by_class, theirs.by_class), ours.score.episodes, competing_trials
    )


def _ranked(sweep: Sweep, trials: Sequence[TrialRecord], name: str, title: str) -> Table:
    best, rows, records = trials[0], [], []
    gaps = [behind(best, trial, len(trials)) for trial in trials]
    length = _length(best)
    is_even = all(_length(trial) == length for trial in trials)
    for trial, gap in zip(trials, gaps, strict=True):
        verdict = "" if gap is None else "worse" if gap.is_better else "within noise"
        verdict = "best" if trial is best else verdict
        points = gap and f"{gap.gain * 100:.1f} ± {(gap.high - gap.gain) * 100:.1f}"
        more = {f"Behind trial {best.number}": points or "", "Verdict": verdict}
        rows.append(trial_row(sweep, trial, more, has_episodes=not is_even))
        bounds = {"behind_low": gap.low if gap else None, "behind_high": gap.high if gap else None}
        records.append(_record(trial) | {"verdict": verdict, **bounds} | trial.params)
    assert best.score
    notes = [
        f"Accuracy on the validation classes in percent ({best.score.task}). The best of many "
        "scores runs high.",
        *scope_notes(trial.score for trial in trials),
    ]
    if is_even:
        notes[0] += f" Each trained for {length}."
    if gap := next(filter(None, gaps), None):
        notes.append(
            f"How far a trial is behind the best, in points, weighs each of the {gap.classes} "
            "classes equally, so it differs from the gap in accuracy. A trial within its "
            f"{gap.confidence * 100:.4g}% interval over them cannot be told from the best. That "
            "leaves out the luck of the training seed."
        )
    if gaps.count(None) > 1:
        notes.append("A trial has no verdict if its or the best's scores by class were not stored.")
    return Table(name, title, rows, records, notes + pretrained_note(t.pretrained for t in trials))


def _length(trial: TrialRecord) -> str:
    images = trial.image_budget if trial.share == 1 else 0
    return counted(images, "image") if images else counted(trial.episodes, "episode")


def _unranked(
    sweep: Sweep, trials: Sequence[TrialRecord], name: str, title: str, notes: list[str]
) -> Table:
    rows = []
    for trial in trials:
        row = trial_row(sweep, trial, {}, has_episodes=True)
        if trial.state == "failed":
            row["Reason"] = trial.reason or ""
        elif trial.state == "unfinished":
            row["State"] = state_of(sweep, trial)
        rows.append(row)
    records = [_record(trial) | {"reason": trial.reason} | trial.params for trial in trials]
    return Table(name, title, rows, records, notes + pretrained_note(t.pretrained for t in trials))


def described(sweep: Sweep, trial: TrialRecord) -> str:
    drawn = settings_text(sweep.searched(trial))
    return f"{drawn} (defaults)".strip() if trial.is_default else drawn


def trial_row(
    sweep: Sweep, trial: TrialRecord, more: dict[str, str], has_episodes: bool
) -> dict[str, str]:
    """Make a trial's row of a table, with the cells `more` between its accuracy and settings."""
    row = {"Trial": str(trial.number), "Method": method_of(trial)}
    if has_episodes:
        row["Episodes"] = f"{trial.episodes:,}"
    row["Accuracy"] = trial.score.brief.replace("%", "") if trial.score else ""
    return row | more | {"Settings": described(sweep, trial)}


def _record(trial: TrialRecord) -> dict[str, Value | None]:
    return {
        "trial": trial.number,
        "method": trial.method,
        "pretrained": trial.pretrained,
        "state": trial.state,
        "val_accuracy": trial.val_accuracy,
        "ci95": trial.score.ci95 if trial.score else None,
        "episodes_trained": trial.episodes,
        "seconds": round(seconds(trial), 1),
        "defaults": trial.is_default,
    }


def findings(sweep: Sweep) -> list[str]:
    """Say in a sentence for each method whether the search beat its defaults."""
    by_method: dict[str, list[TrialRecord]] = defaultdict(list)
    for trial in (*sweep.ranking, *(t for t in sweep.trials if t.state != "complete")):
        by_method[method_of(trial)].append(trial)
    return [f"{name}: {_finding(trials)}" for name, trials in by_method.items()]


def _finding(trials: Sequence[TrialRecord]) -> str:
    """Write the sentence for one method's trials, of which the first is the best."""
    best, defaults = trials[0], next((trial for trial in trials if trial.is_default), None)
    ended = sum(trial.state != "unfinished" or trial.paused for trial in trials)
    if best.state != "complete":
        return "none of its trials is complete."
    assert best.score
    score = best.score.brief
    if best is defaults:
        if ended == 1:
            return f"only its defaults have run. They score {score} on validation."
        others = counted(ended - 1, "other trial")
        return (
            f"the search did not beat its defaults, which score {score} on validation, in {others}."
        )
    found = f"Trial {best.number}, the best of {ended}, scores {score} on validation"
    if defaults is None or defaults.state != "complete" or not defaults.score:
        return f"its defaults have no complete trial to set the search against. {found}."
    found += f", and the defaults {defaults.score.brief}."
    if (gap := behind(best, defaults, ended)) is None:
        return f"its scores by class were not stored, so its gain has no interval. {found}"
    gain = (
        f"{gap.gain * 100:.1f} points ({gap.confidence * 100:.4g}% interval {gap.low * 100:.1f} to "
        f"{gap.high * 100:.1f}, with {gap.classes} classes weighed equally)"
    )
    if gap.is_better:
        return f"the search beat its defaults by {gain}. {found}"
    return f"the search's gain on its defaults is {gain}, which is within noise. {found}"
