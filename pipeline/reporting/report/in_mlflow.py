"""What a running sweep puts in its parent run: its leaderboard, and at its end a short report."""

import math
import time
from dataclasses import replace

from ...search.records import Sweep
from ...tracking.runs import MlflowMirror, ParentRun
from ...workspace import Workspace
from .leaderboards import findings, leaderboards, summary
from .parts import Chapter, Section, Table, markdown, markdown_text, table_files

_PERIOD_SECONDS = 15.0
_ROWS_SHOWN = 10


class ReportingMirror(MlflowMirror):
    """A mirror that also keeps the leaderboard in the parent run, and a report at the end."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._shown: list[str] = []
        self._due = -math.inf

    def write_parent(self, parent: ParentRun, sweep: Sweep, last: bool) -> None:
        is_done = not sweep.remaining
        if time.monotonic() < self._due and not last and not is_done:
            return
        if (words := summary(sweep)) != self._shown:
            tables = [part for part in leaderboards(sweep) if isinstance(part, Table)]
            ranked = [table for table in tables if table.name.startswith("leaderboard")]
            for table in ranked:
                for name, text in table_files(table).items():
                    parent.attach(name, text)
            tops = (markdown(replace(table, rows=table.rows[:_ROWS_SHOWN])) for table in ranked)
            lead = map(markdown_text, [*findings(sweep), *words])
            parent.describe("\n\n".join([*lead, *tops]))
            self._shown, self._due = words, time.monotonic() + _PERIOD_SECONDS
        if is_done and not parent.has_report(sweep):
            _attach_report(parent, sweep)


def _attach_report(parent: ParentRun, sweep: Sweep) -> None:
    # Imported late, since matplotlib would delay the first trial.
    from .drawing import PAGE, report_files, styled, without_links
    from .search_figures import study_sections

    more = f"For their sizes, speeds and photographs, run: fewsweep report {sweep.name} --out DIR"
    with styled():
        sections = [*study_sections(sweep), Section("The models", [more])]
        page = report_files(sweep.name, [Chapter("", sweep.name, sections)], ["png"])[PAGE]
    parent.attach_report(sweep, PAGE, without_links(page))
