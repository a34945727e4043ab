"""Writing a report, and a copy of it into each sweep's parent run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from ....models.errors import InputError, listing
from ...data.destinations import Destination
from ...data.pack import Pack
from ...data.progress import ProgressCallback
from ...search.records import Sweep
from ...search.retrieval import sweep_pack
from ...tracking.parent_run import find_parent
from ...workspace import Workspace
from .chapters import PackOrReason, comparison_chapter, sweep_chapter
from .drawing import styled
from .final_scores import ScoredTrial
from .page import PAGE, part_patterns, report_files, without_links

log = logging.getLogger(__name__)

# The names of a sweep's tables and figures, so that a user's files are found before the work.
_TABLES = ["leaderboard", "leaderboard-pretrained", "pruned", "failed", "unfinished", "costs"]
_FIGURES = ["progress", "importance", "settings", "alpha-beta", "costs"]
_TABLES += ["trial[0-9]*-confusion"]
_FIGURES += [f"trial[0-9]*-{name}" for name in ("confusion", "episode", "tsne", "patches")]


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
