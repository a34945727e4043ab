"""Which sections a report has."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from ....models.errors import InputError
from ...data.pack import Pack
from ...data.plan import Progress
from ...search.records import Sweep, TrialRecord
from ...workspace import Workspace
from ..tables import pretrained_note
from .confusion import confusion
from .costs import costs
from .embedding import embedding
from .paper_table import paper_table
from .parts import Chapter, Part, Section
from .photographs import episode, patches
from .specimen import Specimen, trial_model
from .standings import described, method_of
from .study_sections import study_sections
from .testing import Result, tested

log = logging.getLogger(__name__)

_BEST_SHOWN = 2
_ALWAYS_SHOWN = ("lrpabn", "ndpnet")

# A sweep's pack, or why it cannot be had.
Data = Pack | str


def sweep_chapter(workspace: Workspace, sweep: Sweep, pack: Data, progress: Progress) -> Chapter:
    sections = study_sections(sweep)
    if sweep.best and isinstance(pack, str):
        sections.append(Section("The models", [_noted(f"The models are not shown. {pack}")]))
    elif sweep.best and isinstance(pack, Pack):
        leaders = sweep.leaders
        shown = [t for t in leaders if t in leaders[:_BEST_SHOWN] or t.method in _ALWAYS_SHOWN]
        stage = f"Looking into the models of {sweep.name}"
        progress(stage, 0, len(shown))
        sections.append(Section("Size and time", costs(sweep, pack)))
        for done, trial in enumerate(shown, 1):
            parts = _model_parts(workspace, sweep, pack, trial)
            sections.append(Section(f"The best {method_of(trial)}: trial {trial.number}", parts))
            progress(stage, done, len(shown))
    return Chapter(f"{sweep.name}/", sweep.name, sections)


@torch.no_grad()
def _model_parts(workspace: Workspace, sweep: Sweep, pack: Pack, trial: TrialRecord) -> list[Part]:
    try:
        specimen = Specimen.of(trial_model(workspace, sweep, trial), pack, workspace.cache)
    except InputError as error:
        return [_noted(f"Trial {trial.number} of {sweep.name} is not shown. {error}")]
    parts = [part for look in (episode, embedding, patches, confusion) for part in look(specimen)]
    return [
        f"Validation: {trial.score}. Settings: {described(sweep, trial)}.",
        *pretrained_note([trial.pretrained]),
        *(
            part
            if isinstance(part, str)
            else replace(part, name=f"trial{trial.number}-{part.name}")
            for part in parts
        ),
    ]


def comparison_chapter(
    workspace: Workspace, sweeps: Sequence[tuple[Sweep, Data]], progress: Progress
) -> tuple[Chapter, list[Result]]:
    results: list[Result] = []
    missing = [f"{sweep.name} has no complete trial." for sweep, _ in sweeps if not sweep.best]
    leaders = [(sweep, pack, trial) for sweep, pack in sweeps for trial in sweep.leaders]
    for done, (sweep, pack, trial) in enumerate(leaders):
        progress("Scoring the test classes", done, len(leaders))
        try:
            if isinstance(pack, str):
                raise InputError(pack)
            model = trial_model(workspace, sweep, trial)
            results.append(tested(sweep, pack, trial, model, workspace.cache))
        except InputError as error:
            missing.append(f"The best {method_of(trial)} of {sweep.name} is not tested. {error}")
    parts: list[Part] = [paper_table(results)] if results else []
    section = Section("On the test classes", [*parts, *map(_noted, missing)])
    return Chapter("", "Comparison", [section]), results


def _noted(text: str) -> str:
    """What a report lacks is said on the terminal as well as on the page."""
    log.warning("%s", text)
    return text
