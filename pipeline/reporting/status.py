"""Sweeps and their trials in words and tables, with commands for the user to copy."""

import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ...models.errors import InputError, listing
from ..search.lookup import SweepLocation
from ..search.records import Sweep, TrialRecord
from ..training.scores import scope_notes
from ..workspace import DEFAULT_WORKSPACE, Workspace, trial_path
from .tables import marked, pretrained_note, settings_text, table

# A longer table takes seconds to lay out, and is not read.
_ALL_UP_TO, _BEST, _LATEST = 300, 50, 20
_STATE_STYLES = {"complete": "green", "pruned": "dim", "failed": "red", "running": "cyan"}


def describe_sweep(workspace: Workspace, sweep: Sweep) -> list[RenderableType]:
    """Describe a sweep's trials, its failures and its best score."""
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
        noun = "Trials" if len(numbers) > 1 else "Trial"
        parts.append(f"{noun} {listing(numbers)} failed: {reason}")
    if failures:
        parts.append(f"For a traceback: {command} --trial {next(iter(failures.values()))[0]}")
    parts += [best_line(sweep), *scope_notes(trial.score for trial in shown)]
    return [*parts, *pretrained_note(trial.pretrained for trial in shown)]


def _listed(sweep: Sweep) -> Sequence[TrialRecord]:
    if len(sweep.trials) <= _ALL_UP_TO:
        return sweep.trials
    chosen = (*sweep.ranking[:_BEST], *sweep.trials[-_LATEST:])
    numbers = {trial.number for trial in chosen} | sweep.running.keys()
    return [sweep.trials[number] for number in sorted(numbers)]


def describe_activity(workspace: Workspace, sweep: Sweep) -> list[str]:
    """Say whether a sweep is running, and how to resume it if it has stopped."""
    if sweep.driver:
        return [f"It is running, in {sweep.driver}."]
    if sweep.is_storage_unreachable:
        return ["Without its storage, there is no telling whether it is running."]
    resume = command_line(workspace, sweep.record.storage, "sweep", "--name", sweep.name)
    stopped = f"It is not running. To resume, add any cluster options to: {resume}"
    return [stopped] if sweep.remaining else []


def describe_trial(workspace: Workspace, sweep: Sweep, number: int) -> list[RenderableType]:
    """Describe one trial's settings, learning curve and checkpoint."""
    if number >= len(sweep.trials):
        raise InputError(
            f"The sweep {sweep.name!r} has no trial {number}: it has {len(sweep.trials)}, "
            "numbered from 0."
        )
    trial = sweep.trials[number]
    folder = SweepLocation.of_sweep(workspace, sweep).folder / trial_path(number)
    is_kept = trial.history and trial.number in sweep.checkpointed
    return [
        f"Trial {trial.number} of {sweep.name}: {state_of(sweep, trial)}"
        + (f". {trial.reason[0].upper()}{trial.reason[1:]}" if trial.reason else ""),
        f"Settings: {settings_text(trial.params)}",
        *(
            f"{point.episodes:>9,} episodes: loss {point.train_loss:.3f}, validation {point.score}"
            for point in trial.history
        ),
        f"Checkpoint, of its best score: {folder}" if is_kept else "No checkpoint is kept.",
        *scope_notes(point.score for point in trial.history),
        *([trial.traceback.rstrip()] if trial.traceback else []),
    ]


def state_of(sweep: Sweep, trial: TrialRecord) -> str:
    return "paused" if trial.paused and trial.state == "unfinished" else sweep.activity(trial)


def method_of(trial: TrialRecord) -> str:
    """Name a trial's method, with marks if it is pretrained or transductive."""
    return marked(trial.method, trial.pretrained, bool(trial.score and trial.score.transductive))


def _settings_cell(sweep: Sweep, trial: TrialRecord) -> str:
    drawn = settings_text(sweep.searched(trial))
    # A grid is read point by point, so its default point shows its values too.
    is_point = drawn and sweep.record.space.sampler == "grid"
    return "defaults" if trial.is_default and not is_point else drawn


def trials_table(sweep: Sweep, trials: Iterable[TrialRecord]) -> Table:
    made = table(
        {
            "#": "right",
            "method": "left",
            "state": "left",
            "episodes": "right",
            "validation": "right",
            "settings": "left",
        },
        wrap="settings",
    )
    best = sweep.best
    # Those on a pretrained encoder come last, and apart.
    for before, trial in pairwise([None, *sorted(trials, key=lambda t: bool(t.pretrained))]):
        assert trial
        if before and trial.pretrained and not before.pretrained:
            made.add_row()
        state = state_of(sweep, trial)
        made.add_row(
            str(trial.number),
            Text(method_of(trial)),
            Text(state, _STATE_STYLES.get(state, "")),
            f"{sweep.running.get(trial.number, trial.episodes):,}",
            trial.score.brief if trial.score else "",
            Text(_settings_cell(sweep, trial)),
            style="bold" if trial is best else None,
        )
    return made


def tally(sweep: Sweep) -> str:
    """Count the trials that have ended, as in "5 of 8 trials ended (2 complete, 3 pruned)"."""
    counts = {state: sweep.count(state) for state in ("complete", "pruned", "failed")}
    parts = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    text = f"{sum(counts.values())} of {sweep.record.target} trials ended"
    if parts:
        text += f" ({parts})"
    paused = sum(trial.paused and trial.state == "unfinished" for trial in sweep.trials)
    return f"{text}, {paused} paused" if paused else text


def best_line(sweep: Sweep) -> str:
    """Name the best trial. If that is pretrained, also name the best that is not."""
    if (best := sweep.best) is None:
        return "No trial is complete."
    leaders = {"Best": best}
    if (from_scratch := next((t for t in sweep.ranking if not t.pretrained), best)) is not best:
        leaders["Best without pretraining"] = from_scratch
    return "\n".join(
        f"{title}: trial {trial.number} ({method_of(trial)}), validation {trial.score}"
        for title, trial in leaders.items()
    )


def sweeps_table(sweeps: Sequence[Sweep]) -> Table:
    made = table(
        {"sweep": "left", "state": "left", "trials": "left", "best on validation": "left"},
        wrap="trials",
    )
    for sweep in sorted(sweeps, key=lambda sweep: bool(sweep.best and sweep.best.pretrained)):
        state = "running" if sweep.driver else "stopped" if sweep.remaining else "done"
        best = marked(str(sweep.best.score), sweep.best.pretrained) if sweep.best else ""
        made.add_row(
            Text(sweep.name),
            "unknown" if sweep.is_storage_unreachable else state,
            tally(sweep),
            best,
        )
    return made


def command_line(workspace: Workspace, storage: str | None, *words: str) -> str:
    """Write a command that uses the given workspace and storage."""
    places = [*_workspace_option(workspace), *(["--storage", storage] if storage else [])]
    return shlex.join(["fewsweep", *words, *map(str, places)])


def after_the_demo(workspace: Workspace, pack: str) -> list[str]:
    """Suggest commands to try on the demo's sweep."""
    champion, folder = "models:/demo@champion", workspace.demo
    commands: list[list[str | Path]] = [
        ["ui"],
        ["report", "demo", "--out", folder / "report"],
        ["predict", champion, "--support", folder / "support", folder / "queries"],
        ["evaluate", champion, "--pack", Path(pack), "--shot", "5"],
        ["run", "YOUR_IMAGES"],
    ]
    # After `make demo` the environment is not activated, so the program needs its path.
    on_path = shutil.which("fewsweep") == sys.argv[0]
    program = "fewsweep" if on_path else Path(sys.argv[0]).absolute()
    work_dir = _workspace_option(workspace)
    lines = (shlex.join(map(_short, [program, *command, *work_dir])) for command in commands)
    return ["", "Try next:", *(f"  {line}" for line in lines)]


def _workspace_option(workspace: Workspace) -> list[str | Path]:
    return [] if workspace.root == DEFAULT_WORKSPACE.resolve() else ["--workspace", workspace.root]


def _short(word: str | Path) -> str:
    if isinstance(word, Path) and word.is_relative_to(Path.cwd()):
        return str(word.relative_to(Path.cwd()))
    return str(word)
