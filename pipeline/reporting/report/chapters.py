"""Which sections a report has."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from ....models.errors import InputError
from ...data.pack import Pack
from ...data.progress import ProgressCallback
from ...search.records import Sweep, TrialRecord
from ...search.upgrade import sweep_encoders
from ...workspace import Workspace
from ..status import method_of
from ..tables import pretrained_note
from .confusion import confusion
from .costs import costs
from .embedding import embedding
from .final_scores import ScoredTrial, score_on_test
from .leaderboards import described
from .paper_table import paper_table
from .parts import Chapter, Figure, Part, Section, Table
from .photographs import episode, patches
from .study_sections import study_sections
from .validation_model import ValidationModel, trial_model

log = logging.getLogger(__name__)

_BEST_SHOWN = 2
_ALWAYS_SHOWN = ("lrpabn", "ndpnet")

# A sweep's pack, or why it cannot be had.
PackOrReason = Pack | str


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
        except InputError as error:
            missing.append(f"The best {method_of(trial)} of {sweep.name} is not tested. {error}")
    parts: list[Part] = [paper_table(results)] if results else []
    section = Section("On the test classes", [*parts, *map(_log_and_show, missing)])
    return Chapter("", "Comparison", [section]), results


def _log_and_show(text: str) -> str:
    """Log what a report lacks, and return the same text for the page."""
    log.warning("%s", text)
    return text
