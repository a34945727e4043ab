"""A paragraph on what a comparison did, for an author to adapt."""

from collections.abc import Iterable

from ....search_spaces.space import Domain, Range
from ...comparison.ranking import PROMISED_RISK
from ...comparison.records import ComparisonRecord
from ...comparison.results import entries, other_readings
from ..report.leaderboards import duration
from ..report.parts import counted

_PRUNING = {"asha": "half", "strict": "quarter"}


def protocol(record: ComparisonRecord) -> str:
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
    yield (
        "The first ran the method's defaults"
        + ", and the second one recipe that was common to all" * (record.trials > 1)
        + ". The others were drawn at random" * (record.trials > 2)
        + " up to the eighth, and then by TPE" * (record.trials > 8)
        + "."
    )
    first, *others = (choice.searched for choice in choices)
    if shared := [_domain(k, d) for k, d in first.items() if all(o.get(k) == d for o in others)]:
        yield f"All methods searched {_joined(shared)}."
    own: dict[str, set[str]] = {}
    for cell in record.cells:
        for key, domain in cell.choice.searched.items() if cell.choice else ():
            if _domain(key, domain) not in shared:
                own.setdefault(cell.method, set()).add(_domain(key, domain))
    for method, domains in own.items():
        yield f"For {method} we also searched {_joined(sorted(domains))}."
    if record.pruning in _PRUNING and record.trials > 2:
        pruned = sum(choice.pruned for choice in choices)
        yield (
            f"A drawn trial went on only while it was in the best {_PRUNING[record.pruning]} of "
            f"its cell at an eighth, a quarter and a half of its budget; {pruned:,} were stopped."
        )
    if failed := sum(choice.failed for choice in choices):
        yield f"{counted(failed, 'trial')} failed, and counted against the budget."
    yield f"The searches took {duration(sum(c.seconds for c in choices))} of workers' time."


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
        "A method is bold unless a column's best is ahead of it by Welch's t-test, paired over the "
        "test classes, with variance from both the classes and the seeds. It has Bonferroni's "
        "correction for all pairs of methods in all columns, so that equal methods are told apart "
        f"in at most {PROMISED_RISK:.0%} of tables."
    )


def _domain(key: str, domain: Domain) -> str:
    if isinstance(domain, Range):
        return f"{key} from {domain.low:g} to {domain.high:g}{' (log scale)' * domain.log}"
    choices = domain if isinstance(domain, list) else [domain]
    return f"{key} in {{{', '.join(str(choice).lower() for choice in choices)}}}"


def _joined(items: Iterable[str], word: str = "and") -> str:
    *first, last = dict.fromkeys(items)
    return f"{', '.join(first)} {word} {last}" if first else last
