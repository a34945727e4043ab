"""A sweep, or one of its trials, in words."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import RenderableType

from ...models.errors import InputError, listing
from ..search.lookup import SweepLocation
from ..search.records import Sweep, TrialRecord
from ..workspace import Workspace, trial_path
from .command_lines import command_line
from .tables import best_line, pretrained_note, settings_text, tally, trials_table

# A longer table takes seconds to lay out, and is not read.
_ALL_UP_TO, _BEST, _LATEST = 300, 50, 20


def describe_sweep(workspace: Workspace, sweep: Sweep) -> list[RenderableType]:
    command = command_line(workspace, sweep.record.storage, "status", sweep.name)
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


def describe_activity(workspace: Workspace, sweep: Sweep) -> list[str]:
    if sweep.driver:
        return [f"It is running, in {sweep.driver}."]
    if sweep.is_storage_unreachable:
        return ["Without its storage, there is no telling whether it is running."]
    resume = command_line(workspace, sweep.record.storage, "sweep", "--name", sweep.name)
    stopped = f"It is not running. To resume, add any cluster options to: {resume}"
    return [stopped] if sweep.remaining else []


def describe_trial(workspace: Workspace, sweep: Sweep, number: int) -> list[RenderableType]:
    if number >= len(sweep.trials):
        raise InputError(
            f"The sweep {sweep.name!r} has no trial {number}: it has {len(sweep.trials)}, "
            "numbered from 0."
        )
    trial = sweep.trials[number]
    folder = SweepLocation.of_sweep(workspace, sweep).folder / trial_path(number)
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
