"""The sections that need only a sweep's study, and neither its pack nor its checkpoints."""

from ...search.records import Sweep
from .effects import against_settings, factor_plane
from .findings import findings
from .importance import importance
from .leaderboards import leaderboards, summary
from .parts import Section
from .search_curves import search_curves


def study_sections(sweep: Sweep) -> list[Section]:
    """Make the sections that need only a sweep's study, and neither its pack nor checkpoints."""
    sections = [
        Section("What the search found", [*findings(sweep), *summary(sweep)]),
        Section("Leaderboard", leaderboards(sweep)),
        Section("The search", search_curves(sweep)),
        Section(
            "The settings", [*importance(sweep), *against_settings(sweep), *factor_plane(sweep)]
        ),
    ]
    return [section for section in sections if section.parts]
