"""A paper's main table, and a sentence on each method."""

from collections import defaultdict

from ....models.settings import Value
from ...comparison.records import ComparisonRecord
from ...comparison.results import Column, Entry, Seeds, columns, entries
from ..report.parts import Bold, Table, counted
from ..tables import marked, pretrained_note


def method_name(entry: Entry) -> str:
    return marked(entry.cell.method, entry.cell.pretrained)


def main_table(record: ComparisonRecord) -> Table:
    found, rows = entries(record), defaultdict[str, dict[str, str]](dict)
    names = {entry.cell.method: method_name(entry) for entry in found if entry.cell.choice}
    for entry in found:
        row = rows[entry.cell.method]
        row["Method"] = names.get(entry.cell.method, entry.cell.method)
        row[str(entry.column)] = _cell(entry)
    ways = sorted({each.score.way for entry in found for each in entry.tuned.readings})
    task = f", {ways[0]}-way" if len(ways) == 1 else ""
    notes = [
        f"Accuracy on the test classes in percent{task}: the mean ± the standard deviation over "
        f"{counted(record.seeds, 'seed')}, after {counted(record.trials, 'trial')} for each cell. "
        "In brackets is the method's mean with its default settings. Bold marks a column's best, "
        "and all that cannot be told from it."
        + " With one seed, none can." * (record.seeds == 1)
        + " A → B is trained on A and tested on B." * bool(record.transfer),
        *pretrained_note(cell.pretrained for cell in record.cells),
    ]
    if failures(record):
        notes.append("A dash stands for a run that failed.")
    records = [_record(record, entry) for entry in found]
    return Table("comparison", "Methods by data set and shot", [*rows.values()], records, notes)


def _percent(seeds: Seeds) -> str:
    return "–" if seeds.mean is None else f"{seeds.mean * 100:.1f}"


def _cell(entry: Entry) -> str:
    sd = entry.tuned.sd
    tuned = _percent(entry.tuned) + ("" if sd is None else f" ± {sd * 100:.1f}")
    untuned = f" ({_percent(entry.untuned)})"
    return Bold(tuned, untuned) if entry.among_best else tuned + untuned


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
    }


def failures(record: ComparisonRecord) -> list[str]:
    reasons = (*(cell.failure for cell in record.cells), *record.failures.values())
    return list(dict.fromkeys(filter(None, reasons)))


def findings(record: ComparisonRecord) -> list[str]:
    """For each method: what tuning did to it, and where it stands."""
    by_method, all_columns = defaultdict[str, list[Entry]](list), columns(record)
    for entry in entries(record):
        by_method[entry.cell.method].append(entry)
    return [
        f"{method_name(own[0])} is {_standing(own, all_columns)}. Against its defaults, tuning "
        f"{'; '.join(map(_gain, own))}."
        for own in by_method.values()
    ]


def _standing(own: list[Entry], columns: list[Column]) -> str:
    among_best = [entry.column for entry in own if entry.among_best]
    if among_best == columns:
        return "among the best" + " in every column" * (len(columns) > 1)
    if not among_best:
        return "not among the best" + " in any column" * (len(columns) > 1)
    return f"among the best only on {' and on '.join(map(str, among_best))}"


def _gain(entry: Entry) -> str:
    tuned, untuned, choice = entry.tuned.mean, entry.untuned.mean, entry.cell.choice
    if tuned is None or untuned is None or choice is None:
        return f"has no score on {entry.column}"
    if choice.tuned == choice.untuned:
        return f"found nothing better on {entry.column}"
    change = "gained" if tuned >= untuned else "lost"
    return f"{change} {abs(tuned - untuned) * 100:.1f} points on {entry.column}"
