"""A paragraph on what a comparison did, for an author to adapt."""

from collections.abc import Callable, Iterable, Mapping

from ....search_spaces.space import Domain, Range
from ...comparison.ranking import PROMISED_RISK, TESTED_RISK
from ...comparison.records import Choice, ComparisonRecord
from ...comparison.results import entries, other_readings
from ..report.leaderboards import duration
from ..tables import counted

_TOLD = ("shot", "images", "episodes")  # the keys that other sentences describe
_PRUNING = {"asha": "half", "strict": "quarter"}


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
