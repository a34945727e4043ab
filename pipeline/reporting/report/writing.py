"""Putting a report's chapters together, writing it, and copying it into MLflow."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ....models.errors import InputError, listing
from ...data.destinations import Destination
from ...data.pack import Pack
from ...data.progress import ProgressCallback
from ...search.records import Sweep, TrialRecord
from ...search.retrieval import sweep_pack
from ...search.upgrade import sweep_encoders
from ...tracking.runs import find_parent
from ...workspace import Workspace
from ..status import method_of
from ..tables import pretrained_note
from .costs import costs
from .drawing import PAGE, part_patterns, report_files, styled, without_links
from .leaderboards import described
from .model_figures import ValidationModel, confusion, embedding, episode, patches, trial_model
from .paper_table import ScoredTrial, paper_table, score_on_test
from .parts import Chapter, Figure, Part, Section, Table
from .search_figures import study_sections

log = logging.getLogger(__name__)


# The names of a sweep's tables and figures, so that a user's files are found before the work.
_TABLES = ["leaderboard", "leaderboard-pretrained", "pruned", "failed", "unfinished", "costs"]
_FIGURES = ["progress", "importance", "settings", "alpha-beta", "costs"]
_TABLES += ["trial[0-9]*-confusion"]
_FIGURES += [f"trial[0-9]*-{name}" for name in ("confusion", "episode", "tsne", "patches")]

_BEST_SHOWN = 2
_ALWAYS_SHOWN = ("lrpabn", "ndpnet")

# A sweep's pack, or why it cannot be had.
PackOrReason = Pack | str


@dataclass(frozen=True)
class ReportFiles:
    page: Path
    files: list[Path]
    results: list[ScoredTrial]  # every reading of the test classes


def write_report(
    workspace: Workspace,
    sweeps: Sequence[Sweep],
    folder: Path,
    moved_packs: Sequence[Pack],
    test: bool,
    device: torch.device,
    progress: ProgressCallback,
) -> ReportFiles:
    """Write a report on some sweeps, and copy its page into each one's parent run."""
    patterns = [PAGE, *part_patterns("", ["comparison"] if test else [])]
    for sweep in sweeps:
        patterns += part_patterns(f"{sweep.name}/", _TABLES, _FIGURES)
    out = Destination(folder, "report", patterns)
    given = {pack.manifest.digest: pack for pack in moved_packs}
    if unused := given.keys() - {sweep.record.pack_digest for sweep in sweeps}:
        folder = given[unused.pop()].folder
        raise InputError(f"No sweep that was named ran on {folder}. Check --pack.")
    data = [(s, given.get(s.record.pack_digest) or _pack(workspace, s)) for s in sweeps]
    results: list[ScoredTrial] = []
    with styled():
        chapters = [sweep_chapter(workspace, sweep, pack, device, progress) for sweep, pack in data]
        if test:
            comparison, results = comparison_chapter(workspace, data, device, progress)
            chapters.insert(0, comparison)
        progress("Drawing", 0, 1)
        files = report_files(listing(sweep.name for sweep in sweeps), chapters)
    out.replace(files)
    _attach(workspace, sweeps, files[PAGE])
    return ReportFiles(folder / PAGE, [folder / name for name in files if name != PAGE], results)


def _pack(workspace: Workspace, sweep: Sweep) -> PackOrReason:
    try:
        return sweep_pack(workspace, sweep)[1]
    except InputError as error:
        return str(error)


def _attach(workspace: Workspace, sweeps: Sequence[Sweep], page: bytes) -> None:
    try:
        for sweep in sweeps:
            if parent := find_parent(workspace, sweep):
                parent.attach_report(sweep, PAGE, without_links(page))
    except Exception as error:  # each store fails in a way of its own, and the report stands
        log.warning("MLflow did not take the report. %s", str(error).partition("\n")[0])


def sweep_chapter(
    workspace: Workspace,
    sweep: Sweep,
    pack: PackOrReason,
    device: torch.device,
    progress: ProgressCallback,
) -> Chapter:
    """Make a sweep's chapter. Its models are shown only if its pack is at hand."""
    sections = study_sections(sweep)
    if sweep.best and isinstance(pack, str):
        sections.append(Section("The models", [_log_and_show(f"The models are not shown. {pack}")]))
    elif sweep.best and isinstance(pack, Pack):
        leaders = sweep.best_by_method
        shown = [t for t in leaders if t in leaders[:_BEST_SHOWN] or t.method in _ALWAYS_SHOWN]
        stage = f"Looking into the models of {sweep.name}"
        progress(stage, 0, len(shown))
        sections.append(
            Section("Size and time", costs(sweep, pack, sweep_encoders(workspace, sweep), device))
        )
        for done, trial in enumerate(shown, 1):
            parts = _model_parts(workspace, sweep, pack, trial, device)
            sections.append(Section(f"The best {method_of(trial)}: trial {trial.number}", parts))
            progress(stage, done, len(shown))
    return Chapter(f"{sweep.name}/", sweep.name, sections)


@torch.no_grad()
def _model_parts(
    workspace: Workspace, sweep: Sweep, pack: Pack, trial: TrialRecord, device: torch.device
) -> list[Part]:
    try:
        validation = ValidationModel.of(
            trial_model(workspace, sweep, trial, device), pack, workspace.cache
        )
    except InputError as error:
        return [_log_and_show(f"Trial {trial.number} of {sweep.name} is not shown. {error}")]
    parts = [part for look in (episode, embedding, patches, confusion) for part in look(validation)]
    return [
        f"Validation: {trial.score}. Settings: {described(sweep, trial)}.",
        *pretrained_note([trial.pretrained]),
        *(
            replace(part, name=f"trial{trial.number}-{part.name}")
            if isinstance(part, Table | Figure)
            else part
            for part in parts
        ),
    ]


def comparison_chapter(
    workspace: Workspace,
    sweeps: Sequence[tuple[Sweep, PackOrReason]],
    device: torch.device,
    progress: ProgressCallback,
) -> tuple[Chapter, list[ScoredTrial]]:
    """Score each method's best trial on the test classes, and make a chapter of the results."""
    results: list[ScoredTrial] = []
    missing = [f"{sweep.name} has no complete trial." for sweep, _ in sweeps if not sweep.best]
    leaders = [(sweep, pack, trial) for sweep, pack in sweeps for trial in sweep.best_by_method]
    for done, (sweep, pack, trial) in enumerate(leaders):
        progress("Scoring the test classes", done, len(leaders))
        try:
            if isinstance(pack, str):
                raise InputError(pack)
            model = trial_model(workspace, sweep, trial, device)
            results.append(score_on_test(sweep, pack, trial, model, workspace.cache))
            workspace.note_test_score(pack.manifest.digest, "report")
        except InputError as error:
            missing.append(f"The best {method_of(trial)} of {sweep.name} is not tested. {error}")
    parts: list[Part] = [paper_table(results)] if results else []
    section = Section("On the test classes", [*parts, *map(_log_and_show, missing)])
    return Chapter("", "Comparison", [section]), results


def _log_and_show(text: str) -> str:
    """Log what a report lacks, and return the same text for the page."""
    log.warning("%s", text)
    return text
