"""A comparison's page and files: its table, what its searches found, and its protocol."""

import logging
import math
import statistics
from pathlib import Path
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...models.settings import Value
from ..comparison.ranking import expected_best, gap
from ..comparison.records import ComparisonRecord, ComparisonState
from ..comparison.results import Entry, Seeds, entries
from ..comparison.stored import REPEAT_FILE, repeat_file
from ..data.destinations import Destination
from ..tracking.runs import comparison_run
from ..workspace import Workspace
from .comparison_table import failures, main_table, method_names
from .protocol import has_own_encoder, protocol
from .report.drawing import (
    ACCURACY,
    PAGE,
    add_legend,
    colour,
    label,
    panels,
    part_patterns,
    report_files,
    shape,
    styled,
    without_links,
)
from .report.parts import (
    Chapter,
    Document,
    Figure,
    Part,
    Section,
    Table,
    latex_text,
    markdown,
    markdown_text,
)
from .tables import pretrained_note, settings_text

log = logging.getLogger(__name__)


def comparison_destination(folder: Path) -> Destination:
    parts = part_patterns("", ["comparison", "as-published", "settings"], ["expected-best"])
    return Destination(
        folder, "compare", [PAGE, REPEAT_FILE, "protocol.md", "protocol.tex", *parts]
    )


def write_comparison(workspace: Workspace, state: ComparisonState, out: Destination) -> list[Path]:
    """Write a comparison's page and files, and copy its table into MLflow."""
    record, table = state.record, main_table(state.record)
    paragraph = protocol(workspace, state)
    drafts = {"protocol.md": markdown_text(paragraph), "protocol.tex": latex_text(paragraph)}
    repeat = (
        f"{REPEAT_FILE} has each cell's chosen settings, the packs' digests and the versions. "
        "Given that file, `fewsweep compare` trains the final runs again, without searching."
    )
    documents = [
        Document("A paragraph to adapt", paragraph, {k: f"{v}\n" for k, v in drafts.items()}),
        Document("To repeat it", repeat, {REPEAT_FILE: repeat_file(record, out.folder)}),
    ]
    with styled():
        sections = [
            Section(
                "On the test classes",
                [*findings(record), table, published_table(record), *failures(record)],
            ),
            Section("The searches", [*expected_best_figure(record), *settings_table(record)]),
            Section("The protocol", documents),
        ]
        files = report_files(state.name, [Chapter("", state.name, sections)])
    out.replace(files)
    try:
        run = comparison_run(workspace, state)
        run.describe(markdown(table))
        run.attach(PAGE, without_links(files[PAGE]))
        run.attach("comparison.csv", files["tables/comparison.csv"].decode())
    except Exception as error:  # each store fails in a way of its own, and the files stand
        log.warning("MLflow did not take the table. %s", str(error).partition("\n")[0])
    return [out.folder / name for name in files]


def published_table(record: ComparisonRecord) -> Table:
    """Tabulate the scores as few-shot papers do, with backbones and intervals over episodes."""
    found, names = entries(record), method_names(record)
    rows: list[dict[str, str]] = []
    records: list[dict[str, Value | None]] = []
    for row, name in names.items():
        own = {str(e.column): _as_published(record, e) for e in found if e.cell.row == row}
        shown = {"Method": name}
        for heading, form in (("backbone", "{}"), ("parameters", "{:,}")):
            each = ["–" if c[heading] is None else form.format(c[heading]) for c in own.values()]
            shown[heading.title()] = " / ".join(each if len(set(each)) > 1 else each[:1])
        for column, cell in own.items():
            mean, ci95 = cell["mean"], cell["ci95"]
            shown[column] = "–" if mean is None else f"{mean * 100:.2f} ± {ci95 * 100:.2f}"
        rows.append(shown)
        records += own.values()
    note = (
        "Test accuracy in percent: the mean over seeds ± the average of their 95% intervals over "
        "episodes. Such an interval leaves out the luck of seeds and of classes, so it does not "
        "tell methods apart. Where a method's backbones differ, they are listed in column order."
    )
    notes = [note, *pretrained_note(cell.pretrained for cell in record.cells)]
    return Table("as-published", "The same, as papers print it", rows, records, notes)


def _as_published(record: ComparisonRecord, entry: Entry) -> dict[str, Any]:
    cell, readings = entry.cell, entry.tuned.readings
    backbone = cell.choice and cell.choice.tuned.get("encoder")
    return {
        "row": cell.row,
        **entry.column._asdict(),
        "backbone": "own" if has_own_encoder(record, cell) else backbone,
        "parameters": readings[0].parameters if readings else None,
        "mean": entry.tuned.mean,
        "ci95": statistics.fmean(each.score.ci95 for each in readings) if readings else None,
    }


def expected_best_figure(record: ComparisonRecord) -> list[Part]:
    cells = [(cell, cell.choice) for cell in record.cells if cell.choice]
    if not cells:
        return []
    columns = [*dict.fromkeys((cell.pack, cell.shot) for cell, _ in cells)]
    names = method_names(record)
    looks = {
        name: {"color": colour(place), "marker": shape(place), "markersize": 3.5}
        for place, name in enumerate(names.values())
    }
    figure, axes = panels(len(columns), 3.8 if len(columns) > 1 else 5.5, 3.4, columns=2)
    for cell, choice in cells:
        best, low, high = 100 * expected_best(choice.val_accuracies)
        look, trials = looks[names[cell.row]], range(1, len(best) + 1)
        panel = axes[columns.index((cell.pack, cell.shot))]
        panel.plot(trials, best, **look)  # type: ignore[arg-type]
        panel.fill_between(trials, low, high, color=look["color"], alpha=0.12, linewidth=0)
    for panel, (pack, shot) in zip(axes, columns, strict=True):
        panel.set(title=f"{label(pack, 30)}, {shot}-shot", xlabel="Trials", ylabel=ACCURACY)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(figure, [Line2D([], [], label=label(n), **look) for n, look in looks.items()])  # type: ignore[arg-type]
    caption = (
        "The mean, over all sets of that many of a cell's trials, of their best validation score "
        "(after Dodge et al., 2019). A band is a 95% interval for the luck of which trials were "
        "drawn. A pruned trial is credited with what complete ones gained "
        "after that point, and a failed one scores 0. Not all trials were drawn at random, so it "
        "describes these trials, and does not say what more would find."
    )
    return [Figure("expected-best", "The expected best score against trials", figure, caption)]


def settings_table(record: ComparisonRecord) -> list[Part]:
    """Tabulate each cell's chosen settings. Those that all cells share go in a note."""
    cells = [(cell, cell.choice) for cell in record.cells if cell.choice]
    chosen = [{key: choice.tuned[key] for key in choice.searched} for _, choice in cells]
    if not cells:
        return []
    names = method_names(record)
    shared = {k: v for k, v in chosen[0].items() if all(each.get(k) == v for each in chosen)}
    rows: list[dict[str, str]] = []
    records: list[dict[str, Value | None]] = []
    for (cell, choice), own in zip(cells, chosen, strict=True):
        name, best = names[cell.row], choice.val_accuracies[choice.trial]
        rest = settings_text({key: value for key, value in own.items() if key not in shared})
        rows.append(
            {
                "Method, data, shot": f"{name}, {cell.pack}, {cell.shot}",
                "Trial": str(choice.trial),
                "Validation": f"{best * 100:.1f}",
                "Settings": f"{rest} (defaults)".strip()
                if choice.tuned == choice.untuned
                else rest,
            }
        )
        place: dict[str, Value | None] = {"pack": cell.pack, "trial": choice.trial}
        records.append(place | {"val_accuracy": best} | choice.tuned | {"row": cell.row})
    notes = ["Each cell's best trial, with its accuracy in percent, which runs high."]
    if shared:
        notes.append(f"All have {settings_text(shared)}.")
    return [Table("settings", "The chosen settings", rows, records, notes)]


def findings(record: ComparisonRecord) -> list[str]:
    """Say of each method what the search gained, and where the method stands."""
    found = entries(record)
    return [
        f"{name}: {'; '.join(_finding(e, found) for e in found if e.cell.row == method)}."
        for method, name in method_names(record).items()
    ]


def _finding(entry: Entry, everyone: list[Entry]) -> str:
    tuned, untuned, choice = entry.tuned, entry.untuned, entry.cell.choice
    if tuned.mean is None or choice is None:
        return f"on {entry.column}, it has no score"
    column = [
        each.tuned for each in everyone if each.column == entry.column and each.tuned.is_whole
    ]
    if untuned.mean is None:
        search = "its defaults failed"
    elif choice.tuned == choice.untuned:
        search = "the search did not beat its defaults"
    elif tuned.mean >= untuned.mean:
        search = f"the search gained {_points(tuned, untuned)} on its defaults"
    else:
        search = f"the search lost {_points(untuned, tuned)} against its defaults"
    best = max(column, key=lambda seeds: seeds.mean or 0)
    standing = "the best"
    if best.mean != tuned.mean:
        standing = f"{_points(best, tuned)} behind the best"
        if entry.among_best:
            standing += ", which the table's test cannot tell from noise"
    return f"on {entry.column}, {search}, and it is {standing}"


def _points(ahead: Seeds, behind: Seeds) -> str:
    """Give a gap between two means, with its 95% interval over seeds and test classes."""
    points = 100 * ((ahead.mean or 0) - (behind.mean or 0))
    margin = 100 * gap(ahead.by_class(), behind.by_class()).margin
    if math.isinf(margin):
        return f"{points:.1f} points (one seed gives no interval)"
    return f"{points:.1f} points (95% interval {points - margin:.1f} to {points + margin:.1f})"
