"""A comparison's main table and its progress, which need none of the drawing libraries."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text

from ...models.settings import Value
from ..comparison.records import CellProgress, ComparisonRecord, ComparisonState
from ..comparison.results import Entry, Seeds, entries
from ..training.scores import like_these
from ..workspace import Workspace
from .report.parts import Bold, Table, split_bold
from .status import command_line
from .tables import counted, marked, pretrained_note, printable, table


def method_names(record: ComparisonRecord) -> dict[str, str]:
    """Map each row to its name in tables, with the marks that any of its cells needs."""
    by_method = defaultdict[str, list[Entry]](list)
    for entry in entries(record):
        by_method[entry.cell.row].append(entry)
    return {
        method: marked(
            method,
            next(filter(None, (entry.cell.pretrained for entry in own)), None),
            any(entry.is_transductive for entry in own),
        )
        for method, own in by_method.items()
    }


def main_table(record: ComparisonRecord) -> Table:
    """Make the table of each method's test accuracy by data set and shot."""
    found, rows = entries(record), defaultdict[str, dict[str, str]](dict)
    names = method_names(record)
    for entry in found:
        row = rows[entry.cell.row]
        row["Method"] = names[entry.cell.row]
        row[str(entry.column)] = _cell(entry)
    ways = sorted({each.score.way for entry in found for each in entry.tuned.readings})
    task = f", {ways[0]}-way" if len(ways) == 1 else ""
    note = (
        f"Accuracy on the test classes in percent{task}: the mean ± the standard deviation over "
        f"{counted(record.seeds, 'seed')}, after {counted(record.trials, 'trial')} for each cell. "
        "In brackets is the method's mean with its default settings. Bold marks a column's highest "
        "mean, and ‡ a method that cannot be told from it."
    )
    if record.seeds == 1:
        note += " One seed cannot tell methods apart."
    if record.transfer:
        note += " A → B is trained on A and tested on B."
    notes = [
        note,
        *_across_groups(record),
        *pretrained_note(cell.pretrained for cell in record.cells),
    ]
    if failures(record):
        notes.append("A dash stands for a run that failed.")
    records = [_record(record, entry) for entry in found]
    return Table("comparison", "Methods by data set and shot", [*rows.values()], records, notes)


def _across_groups(record: ComparisonRecord) -> list[str]:
    """Name any columns that were scored across groups."""
    found = (e.column for e in entries(record) if any(r.score.grouped for r in e.tuned.readings))
    names = "; ".join(map(str, dict.fromkeys(found)))
    return [f"Support and queries are from different groups in: {names}."] if names else []


def _percent(seeds: Seeds) -> str:
    return "–" if seeds.mean is None else f"{seeds.mean * 100:.1f}"


def _cell(entry: Entry) -> str:
    sd = entry.tuned.sd
    tuned = _percent(entry.tuned) + ("" if sd is None else f" ± {sd * 100:.1f}")
    untuned = f" ({_percent(entry.untuned)})"
    if entry.is_best:
        return Bold(tuned, untuned)
    return f"{tuned}‡{untuned}" if entry.among_best else tuned + untuned


def _record(record: ComparisonRecord, entry: Entry) -> dict[str, Value | None]:
    cell, column, tuned = entry.cell, entry.column, entry.tuned
    task = tuned.readings[0].score if tuned.readings else None
    return {
        "method": cell.method,
        "pack": column.pack,
        "trained_on": column.trained_on,
        "shot": column.shot,
        "trials": record.trials,
        "mean": tuned.mean,
        "sd": tuned.sd,
        "untuned": entry.untuned.mean,
        "untuned_sd": entry.untuned.sd,
        "among_best": entry.among_best,
        **{f"seed_{n}": value for n, value in enumerate(tuned.accuracies, 1) if tuned.is_whole},
        **{key: getattr(task, key, None) for key in ("way", "queries", "episodes")},
        "pretrained": cell.pretrained,
        "digest": record.packs[column.pack].digest,
        "is_best": entry.is_best,
        "transductive": entry.is_transductive,
        "row": cell.row,
    }


def failures(record: ComparisonRecord) -> list[str]:
    reasons = (*(cell.failure for cell in record.cells), *record.failures.values())
    return list(dict.fromkeys(filter(None, reasons)))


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
        key = (
            "Test accuracy (%): mean ± SD over seeds, * the best, ‡ within noise of it, (untuned)."
        )
        scores = (each.score for entry in entries(record) for each in entry.tuned.readings)
        notes = [*_across_groups(record), *like_these(scores), *failures(record)]
        return [head, _starred(main_table(record)), key, *notes]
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
