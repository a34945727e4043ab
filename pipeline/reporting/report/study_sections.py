"""The sections that need only a sweep's study, and neither its pack nor its checkpoints."""

from ...search.records import Sweep
from .course import course
from .effects import against_settings, factor_plane
from .importance import importance
from .parts import Section
from .standings import leaderboards, summary


def study_sections(sweep: Sweep) -> list[Section]:
    sections = [
        Section("Leaderboard", [*summary(sweep), *leaderboards(sweep)]),
        Section("The search", course(sweep)),
        Section(
            "The settings", [*importance(sweep), *against_settings(sweep), *factor_plane(sweep)]
        ),
    ]
    return [section for section in sections if section.parts]
