"""Tables for the terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from rich import box
from rich.table import Table
from rich.text import Text

from ...models.pretrained.names import CAVEAT
from ...models.settings import Value
from ..search.records import Sweep, TrialRecord

if TYPE_CHECKING:
    from ..data.manifest import Manifest

_STATE_STYLES = {"complete": "green", "pruned": "dim", "failed": "red", "running": "cyan"}


def table(columns: Mapping[str, Literal["left", "right"]], wrap: str | None = None) -> Table:
    """Only the column `wrap` gives way on a narrow terminal."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header, justify in columns.items():
        made.add_column(header, justify=justify, no_wrap=header != wrap, overflow="fold")
    return made


def settings_text(settings: Mapping[str, Value]) -> str:
    """As `--set` takes them, with numbers rounded."""
    return " ".join(
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={str(value).lower()}"
        for key, value in settings.items()
    )


def printable(text: str) -> str:
    """A file's name may hold a terminal's control codes, or bytes that are no text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_text(text: str) -> str:
    """After an apostrophe, a spreadsheet does not run it as a formula."""
    text = text.encode(errors="backslashreplace").decode()
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def marked(text: str, pretrained: str | None) -> str:
    return f"{text} †" if pretrained else text


def pretrained_note(encoders: Iterable[str | None]) -> list[str]:
    """The line that explains `marked`, if anything was."""
    names = sorted(set(filter(None, encoders)))
    return [f"† On the pretrained {' and '.join(names)}. {CAVEAT}"] if names else []


def trial_settings(sweep: Sweep, trial: TrialRecord) -> str:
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
        state = sweep.activity(trial)
        made.add_row(
            str(trial.number),
            Text(marked(trial.method, trial.pretrained)),
            Text(state, _STATE_STYLES.get(state, "")),
            f"{sweep.running.get(trial.number, trial.episodes):,}",
            trial.score.brief if trial.score else "",
            Text(trial_settings(sweep, trial)),
            style="bold" if trial is best else None,
        )
    return made


def tally(sweep: Sweep) -> str:
    counts = {state: sweep.count(state) for state in ("complete", "pruned", "failed")}
    parts = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    ended = f"{sum(counts.values())} of {sweep.record.target} trials ended"
    return f"{ended} ({parts})" if parts else ended


def best_line(sweep: Sweep) -> str:
    if (best := sweep.best) is None:
        return "No trial is complete."
    line = f"Best: {_standing(best)}"
    from_scratch = next((trial for trial in sweep.ranking if not trial.pretrained), best)
    return (
        line
        if from_scratch is best
        else f"{line}\nBest without pretraining: {_standing(from_scratch)}"
    )


def _standing(trial: TrialRecord) -> str:
    return (
        f"trial {trial.number} ({marked(trial.method, trial.pretrained)}), validation {trial.score}"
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


def pack_table(manifest: "Manifest") -> Table:
    made = table({"split": "left", "classes": "right", "images": "right", "in a class": "right"})
    for name, split in manifest.splits.items():
        fewest, most = min(split.counts, default=0), max(split.counts, default=0)
        spread = f"{fewest} to {most}" if fewest < most else str(most)
        made.add_row(name, str(len(split.classes)), f"{sum(split.counts):,}", spread)
    return made
