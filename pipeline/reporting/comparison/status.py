"""A comparison's progress and its result, for a terminal."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from ...comparison.records import CellProgress, ComparisonState
from ...workspace import Workspace
from ..command_lines import command_line
from ..report.parts import Table, split_bold
from ..tables import counted, printable, table
from .main_table import failures, main_table


def cell_name(cell: CellProgress) -> str:
    return printable(f"{cell.method} on {cell.pack}, {cell.shot}-shot")


def stage(cell: CellProgress, trials: int) -> str:
    """Say in a few words how far a cell has got."""
    if cell.has_failed:
        return "failed"
    if cell.search.trials:
        return f"{trials - cell.search.trials} of {trials} trials ended"
    if cell.final_runs.trials:
        return f"searched; {counted(cell.final_runs.trials, 'final run')} left"
    return f"trained; {counted(cell.readings, 'test score')} left" if cell.readings else "done"


def work_left(cells: Sequence[CellProgress]) -> str:
    counts = {
        "trial": sum(cell.search.trials for cell in cells),
        "final run": sum(cell.final_runs.trials for cell in cells),
        "test score": sum(cell.readings for cell in cells),
    }
    return ", ".join(counted(count, thing) for thing, count in counts.items() if count)


def cells_table(cells: Sequence[CellProgress], trials: int) -> RenderableType:
    made = table({"cell": "left", "state": "left", "best on validation": "right"}, wrap="cell")
    for cell in cells:
        best = "" if cell.best is None else f"{cell.best:.1%}"
        style = "red" if cell.has_failed else "cyan" if cell.is_running else ""
        made.add_row(Text(cell_name(cell)), Text(stage(cell, trials), style), best)
    return made


def describe_comparison(workspace: Workspace, state: ComparisonState) -> list[RenderableType]:
    """Describe a comparison's progress, or its result once it has ended."""
    record, left = state.record, work_left(state.cells)
    size = f"{counted(len(record.cells), 'cell')} of {counted(record.trials, 'trial')}"
    head = f"Comparison {state.name}: {size} and {counted(record.seeds, 'seed')}."
    if not state.remaining:
        key = "Test accuracy (%): mean ± SD over seeds, * among the best, (untuned)."
        return [head, _starred(main_table(record)), key, *failures(record)]
    lines: list[RenderableType] = [f"{head} Left: {left}.", cells_table(state.cells, record.trials)]
    if first := next(iter(state.sweeps), None):
        command = command_line(workspace, record.storage, "status", first)
        lines.append(f"Each cell is a sweep, as in: {command}")
    stopped = "It is not running. The same `compare` command resumes it."
    return [*lines, f"It is running, in {state.driver}." if state.driver else stopped]


def _starred(shown: Table) -> RenderableType:
    """Convert a table for the terminal. A pipe drops bold, so bold cells get a star too."""
    made = table({})
    for heading, is_number in zip(shown.headings, shown.numeric, strict=True):
        made.add_column(Text(printable(heading)), justify="right" if is_number else "left")
    for row in shown.cells:
        cells = (Text(f"* {cell}", "bold") if split_bold(cell)[0] else Text(cell) for cell in row)
        made.add_row(*cells)
    return made


def comparisons_table(states: Sequence[ComparisonState]) -> RenderableType:
    made = table({"comparison": "left", "state": "left", "cells": "right", "left": "left"}, "left")
    for state in states:
        ending = "done, with failures" if failures(state.record) else "done"
        activity = "running" if state.driver else "stopped" if state.remaining else ending
        made.add_row(Text(state.name), activity, str(len(state.cells)), work_left(state.cells))
    return made
