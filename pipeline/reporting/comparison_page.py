"""A comparison's page and files: its table, what its searches found, and its protocol."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...models.settings import Value
from ...search_spaces.space import Domain, Range
from ..comparison.ranking import PROMISED_RISK, TESTED_RISK, expected_best
from ..comparison.records import Choice, ComparisonRecord, ComparisonState
from ..comparison.results import entries, other_readings
from ..comparison.stored import REPEAT_FILE, repeat_file
from ..data.destinations import Destination
from ..tracking.runs import comparison_run
from ..workspace import Workspace
from .comparison_table import failures, findings, main_table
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
from .report.leaderboards import duration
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
from .tables import counted, marked, settings_text

log = logging.getLogger(__name__)


_TOLD = ("shot", "images", "episodes")  # the keys that other sentences describe
_PRUNING = {"asha": "half", "strict": "quarter"}


def comparison_destination(folder: Path) -> Destination:
    parts = part_patterns("", ["comparison", "settings"], ["expected-best"])
    return Destination(
        folder, "compare", [PAGE, REPEAT_FILE, "protocol.md", "protocol.tex", *parts]
    )


def write_comparison(workspace: Workspace, state: ComparisonState, out: Destination) -> list[Path]:
    """Write a comparison's page and files, and copy its table into MLflow."""
    record, table = state.record, main_table(state.record)
    paragraph = protocol(record)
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
            Section("On the test classes", [*findings(record), table, *failures(record)]),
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


def expected_best_figure(record: ComparisonRecord) -> list[Part]:
    cells = [(cell, cell.choice) for cell in record.cells if cell.choice]
    if not cells:
        return []
    columns = [*dict.fromkeys((cell.pack, cell.shot) for cell, _ in cells)]
    names = [*dict.fromkeys(marked(cell.method, cell.pretrained) for cell, choice in cells)]
    looks = {
        name: {"color": colour(place), "marker": shape(place), "markersize": 3.5}
        for place, name in enumerate(names)
    }
    figure, axes = panels(len(columns), 3.8 if len(columns) > 1 else 5.5, 3.4, columns=2)
    for cell, choice in cells:
        best = [100 * score for score in expected_best(choice.val_accuracies)]
        look = looks[marked(cell.method, cell.pretrained)]
        panel = axes[columns.index((cell.pack, cell.shot))]
        panel.plot(range(1, len(best) + 1), best, **look)  # type: ignore[arg-type]
    for panel, (pack, shot) in zip(axes, columns, strict=True):
        panel.set(title=f"{label(pack, 30)}, {shot}-shot", xlabel="Trials", ylabel=ACCURACY)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(figure, [Line2D([], [], label=label(n), **look) for n, look in looks.items()])  # type: ignore[arg-type]
    caption = (
        "The mean, over all sets of that many of a cell's trials, of their best validation score "
        "(after Dodge et al., 2019). A pruned trial is credited with what complete ones gained "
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
    shared = {k: v for k, v in chosen[0].items() if all(each.get(k) == v for each in chosen)}
    rows: list[dict[str, str]] = []
    records: list[dict[str, Value | None]] = []
    for (cell, choice), own in zip(cells, chosen, strict=True):
        name, best = marked(cell.method, cell.pretrained), choice.val_accuracies[choice.trial]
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
        records.append(place | {"val_accuracy": best} | choice.tuned)
    notes = ["Each cell's best trial, with its accuracy in percent, which runs high."]
    if shared:
        notes.append(f"All have {settings_text(shared)}.")
    return [Table("settings", "The chosen settings", rows, records, notes)]


def protocol(record: ComparisonRecord) -> str:
    """Write a paragraph on what the comparison did, for an author to adapt."""
    sentences = (*_data(record), *_search(record), *_testing(record))
    versions = ", ".join(f"{k} {record.versions[k]}" for k in ("fewsweep", "torch", "optuna"))
    return f"{' '.join(sentences)} We used {versions}."


def _data(record: ComparisonRecord) -> Iterable[str]:
    packs = (f"{name} ({pack.description})" for name, pack in record.packs.items())
    yield f"We compare {_joined(cell.method for cell in record.cells)} on {_joined(packs)}."


def _search(record: ComparisonRecord) -> Iterable[str]:
    if not (choices := [cell.choice for cell in record.cells if cell.choice]):
        return
    budgets = (
        f"{p['images']:,} images" if p.get("images") else f"{p['episodes']:,} episodes"
        for p in (choice.tuned for choice in choices)
    )
    yield (
        f"For each data set and shot, every method had {counted(record.trials, 'trial')} with a "
        f"training budget of {_joined(budgets, 'or')} each, scored on the validation classes."
    )
    order = "The first ran the method's defaults, as nearly as the values below allow"
    if record.trials > 1:
        order += "; the second ran one recipe that was chosen beforehand"
    if record.trials > 2:
        order += ". The others were drawn at random"
    if record.trials > 8:
        order += " up to the eighth, and then by TPE"
    yield f"{order}."
    yield from _keys(record, "searched", lambda choice: choice.searched)
    yield from _keys(record, "fixed", lambda choice: choice.fixed)
    if record.pruning in _PRUNING and record.trials > 2:
        pruned = sum(choice.pruned for choice in choices)
        yield (
            f"A drawn trial went on only while it was in the best {_PRUNING[record.pruning]} of "
            f"its cell at an eighth, a quarter and a half of its budget; {pruned:,} were stopped."
        )
    if failed := sum(choice.failed for choice in choices):
        yield f"{counted(failed, 'trial')} failed, and counted against the budget."
    yield f"The searches took {duration(sum(c.seconds for c in choices))} of workers' time."


def _keys(
    record: ComparisonRecord, verb: str, domains: Callable[[Choice], Mapping[str, Domain]]
) -> Iterable[str]:
    """Describe the settings that all cells share, and then each method's own."""
    cells = [
        (cell.method, [_domain(k, d) for k, d in domains(cell.choice).items() if k not in _TOLD])
        for cell in record.cells
        if cell.choice
    ]
    if shared := [text for text in cells[0][1] if all(text in own for _, own in cells)]:
        yield f"For all methods we {verb} {_joined(shared)}."
    for method in dict.fromkeys(method for method, _ in cells):
        if rest := [t for name, own in cells if name == method for t in own if t not in shared]:
            yield f"For {method} we {verb} {_joined(rest)}."


def _testing(record: ComparisonRecord) -> Iterable[str]:
    yield (
        "The best settings on validation, and the defaults, were then trained again under "
        f"{counted(record.seeds, 'new seed')}, each run keeping its best checkpoint on validation."
    )
    scores = [each.score for entry in entries(record) for each in entry.tuned.readings]
    tasks = (
        f"{s.episodes:,} {s.way}-way episodes with {s.queries} queries a class" for s in scores
    )
    if scores:
        yield (
            f"Only then were the test classes read, on {_joined(tasks, 'or')}, which were the same "
            "for all methods and seeds. No query's label depended on the other queries."
        )
    if scores and all(score.grouped for score in scores):
        yield "A class's examples and queries came from different groups of photographs."
    if record.transfer:
        yield (
            "For a transfer, the same models were tested on the other data set's test classes, "
            "which share no class name and no file with those they were trained or chosen on."
        )
    if earlier := other_readings(record):
        yield f"The test classes were also read {counted(earlier, 'time')} for runs not shown here."
    yield (
        "A method is bold unless a column's best is ahead of it by a one-sided Welch's t-test, "
        "whose variance is the sum of each method's over seeds and the gap's over test classes. A "
        f"level of {TESTED_RISK} is divided among all ordered pairs of methods in all columns, so "
        f"that equal methods are told apart in at most {PROMISED_RISK:.0%} of tables."
    )


def _domain(key: str, domain: Domain) -> str:
    if isinstance(domain, Range):
        scale = " (log scale)" if domain.log else ""
        return f"{key} from {domain.low:g} to {domain.high:g}{scale}"
    if isinstance(domain, list):
        return f"{key} in {{{', '.join(map(str, domain))}}}"
    return f"{key} at {domain}"


def _joined(items: Iterable[str], word: str = "and") -> str:
    *first, last = dict.fromkeys(items)
    return f"{', '.join(first)} {word} {last}" if first else last
