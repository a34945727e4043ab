"""A sweep, or one of its trials, in words."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import RenderableType

from ...models.errors import listing
from ..search.records import Sweep, TrialRecord
from .tables import best_line, pretrained_note, settings_text, tally, trials_table

# A longer table takes seconds to lay out, and is not read.
_ALL_UP_TO, _BEST, _LATEST = 300, 50, 20


def describe_sweep(sweep: Sweep, command: str) -> list[RenderableType]:
    """`command` is the `status` that shows this sweep."""
    failures: dict[str | None, list[str]] = defaultdict(list)
    for trial in sweep.trials:
        if trial.state == "failed":
            failures[trial.reason].append(str(trial.number))
    shown = _listed(sweep)
    parts: list[RenderableType] = [
        f"Sweep {sweep.name} on pack {sweep.record.pack_digest[:12]}: {tally(sweep)}",
        trials_table(sweep, shown),
    ]
    if len(shown) < len(sweep.trials):
        parts.append(f"These are the best, the latest and the running. For all: {command} --json")
    for reason, numbers in failures.items():
        parts.append(f"Trial{'s' * (len(numbers) > 1)} {listing(numbers)} failed: {reason}")
    if failures:
        parts.append(f"For a traceback: {command} --trial {next(iter(failures.values()))[0]}")
    return [*parts, best_line(sweep), *pretrained_note(trial.pretrained for trial in shown)]


def _listed(sweep: Sweep) -> Sequence[TrialRecord]:
    if len(sweep.trials) <= _ALL_UP_TO:
        return sweep.trials
    chosen = (*sweep.ranking[:_BEST], *sweep.trials[-_LATEST:])
    numbers = {trial.number for trial in chosen} | sweep.running.keys()
    return [sweep.trials[number] for number in sorted(numbers)]


def describe_trial(sweep: Sweep, trial: TrialRecord, folder: str) -> list[RenderableType]:
    """`folder` is where its checkpoint is, if that is kept."""
    is_kept = trial.history and trial.number in sweep.checkpointed
    return [
        f"Trial {trial.number} of {sweep.name}: {sweep.activity(trial)}"
        + (f". {trial.reason[0].upper()}{trial.reason[1:]}" if trial.reason else ""),
        f"Settings: {settings_text(trial.params)}",
        *(
            f"{point.episodes:>9,} episodes: loss {point.train_loss:.3f}, validation {point.score}"
            for point in trial.history
        ),
        f"Checkpoint, of its best score: {folder}" if is_kept else "No checkpoint is kept.",
        *([trial.traceback.rstrip()] if trial.traceback else []),
    ]
