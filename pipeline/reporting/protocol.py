"""The paragraph that says what a comparison did. It says only what its record shows."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from ...models.pretrained.names import is_pretrained
from ...models.probes import ignores_encoder_setting
from ...search_spaces.space import Domain, Range, extremes
from ..comparison.ranking import PROMISED_RISK, tested_risk
from ..comparison.records import Cell, Choice, ComparisonRecord, ComparisonState
from ..comparison.results import columns, entries, other_readings
from ..search.scheduler import RANDOM_STARTUP_TRIALS
from ..training.config import TrialConfig
from ..workspace import Workspace
from .report.leaderboards import duration
from .tables import counted

_TOLD = ("shot", "images", "episodes", "encoder_from")  # the keys that other sentences describe
_PRUNING = {"asha": "half", "strict": "quarter"}


def protocol(workspace: Workspace, state: ComparisonState) -> str:
    """Write a paragraph on what the comparison did, for an author to adapt."""
    record = state.record
    noted = (
        command for pack in record.packs.values() for command in workspace.test_scores(pack.digest)
    )
    elsewhere = Counter(command for command in noted if command != f"compare {state.name}")
    sentences = (*_data(record), *_search(record), *_testing(record, elsewhere))
    versions = ", ".join(f"{k} {record.versions[k]}" for k in ("fewsweep", "torch", "optuna"))
    return f"{' '.join(sentences)} We used {versions}."


def _data(record: ComparisonRecord) -> Iterable[str]:
    packs = (f"{name} ({pack.description})" for name, pack in record.packs.items())
    yield f"We compare {_joined(cell.row for cell in record.cells)} on {_joined(packs)}."
    for method, encoder in {c.row: c.pretrained for c in record.cells if c.pretrained}.items():
        named = f"the pretrained {encoder}" if is_pretrained(encoder) else "pretrained weights"
        yield f"{method} started from {named}."


def _search(record: ComparisonRecord) -> Iterable[str]:
    if not (choices := [cell.choice for cell in record.cells if cell.choice]):
        return
    budgets = (
        f"{p['images']:,} images" if p.get("images") else f"{p['episodes']:,} episodes"
        for p in (choice.tuned for choice in choices)
    )
    counts = sorted({len(choice.val_accuracies) for choice in choices})
    trials = counted(counts[-1], "trial")
    if len(counts) > 1:
        trials += f" (or as few as {counts[0]}, where its settings ran out)"
    is_trained_on = {cell.pack for cell in record.cells} == record.packs.keys()
    data = "each data set and shot" if is_trained_on else "each shot and training data set"
    yield (
        f"For {data}, every method had {trials} with a training budget of "
        f"{_joined(budgets, 'or')} each, scored on the validation classes."
    )
    if any(choice.tuned.get("classify_epochs") for choice in choices):
        yield "That budget leaves out a first phase, which classified the training images."
    if any(choice.tuned.get("encoder_from", "none") != "none" for choice in choices):
        yield (
            "All runs started from one earlier model's encoder. That budget leaves out its "
            "training, and the seeds' spread leaves out its luck."
        )
    yield _order(choices, counts[-1])
    yield from _settings(record)
    if record.pruning in _PRUNING and counts[-1] > _known(choices):
        pruned = sum(choice.pruned for choice in choices)
        yield (
            f"A drawn trial went on only while it was in the best {_PRUNING[record.pruning]} of "
            f"its cell at an eighth, a quarter and a half of its budget; {pruned:,} were stopped."
        )
    if failed := sum(choice.failed for choice in choices):
        yield f"{counted(failed, 'trial')} failed, and counted against the budget."
    yield f"The searches took {duration(sum(c.seconds for c in choices))} of workers' time."


def _known(choices: list[Choice]) -> int:
    """Count the trials of a search that are not drawn."""
    return 1 if all(choice.listed is False for choice in choices) else 2


def _order(choices: list[Choice], trials: int) -> str:
    known, order = (
        _known(choices),
        "The first trial ran the method's defaults, as nearly as the values below allow",
    )
    if trials > 1 and known > 1:
        order += "; the second ran one recipe that was chosen beforehand"
        if any(choice.listed is False for choice in choices):
            order += ", unless that was the defaults"
    if trials <= known:
        return f"{order}."
    tuning = (
        extremes((choice.fixed | choice.searched).get("tune_blocks", 0)) for choice in choices
    )
    if any(map(any, tuning)):  # which has a rule of its own, if it is searched
        return f"{order}. The others were drawn by fewsweep's sampler."
    later = " up to the eighth, and then by TPE" if trials > RANDOM_STARTUP_TRIALS else ""
    return f"{order}. The others were drawn at random{later}."


def _settings(record: ComparisonRecord) -> Iterable[str]:
    """Say which settings the trials varied, and which stayed at one value."""
    searched, fixed = [], []
    own = [cell.row for cell in record.cells if has_own_encoder(record, cell)]
    for cell, choice in ((cell, cell.choice) for cell in record.cells if cell.choice):
        # Where that was not recorded, only the first trial and the best are known.
        differing = [key for key in choice.searched if choice.tuned[key] != choice.untuned[key]]
        varied = differing if choice.varied is None else choice.varied
        still = {
            k: choice.tuned[k]
            for k in choice.searched
            if choice.varied is not None and k not in varied
        }
        idle = {*_TOLD, "encoder"} if cell.row in own else _TOLD
        searched.append(
            (cell.row, [_domain(k, choice.searched[k]) for k in varied if k not in idle])
        )
        fixed.append(
            (
                cell.row,
                [_domain(k, v) for k, v in (choice.fixed | still).items() if k not in idle],
            )
        )
    yield from _shared_first("searched", searched)
    yield from _shared_first("fixed", fixed)
    if own:
        yield f"The encoder of {_joined(own)} is built by the method's own code."


def has_own_encoder(record: ComparisonRecord, cell: Cell) -> bool:
    """Say whether a cell's method built its encoder without reading the setting `encoder`."""
    if not cell.choice or not (code := record.code.get(cell.method)):
        return False
    with suppress(Exception):  # a user's code may fail in any way, as when a file has gone
        return ignores_encoder_setting(TrialConfig.from_stored(cell.choice.tuned, code).method)
    return True  # since it does build one


def _shared_first(verb: str, cells: list[tuple[str, list[str]]]) -> Iterable[str]:
    """Describe the settings that all cells share, and then each method's own."""
    if shared := [text for text in cells[0][1] if all(text in own for _, own in cells)]:
        yield f"For all methods we {verb} {_joined(shared)}."
    for method in dict.fromkeys(method for method, _ in cells):
        own = [texts for name, texts in cells if name == method]
        rest = [text for texts in own for text in texts if text not in shared]
        if always := [text for text in rest if all(text in texts for texts in own)]:
            yield f"For {method} we {verb} {_joined(always)}."
        if sometimes := [text for text in rest if text not in always]:
            yield f"In some cells of {method} we {verb} {_joined(sometimes)}."


def _testing(record: ComparisonRecord, elsewhere: Mapping[str, int]) -> Iterable[str]:
    """Describe the final runs. `elsewhere` counts the test scores that other commands took."""
    yield (
        "The best settings on validation, and the defaults, were then trained again under "
        f"{counted(record.seeds, 'new seed')}, each run keeping its best checkpoint on validation."
    )
    found, earlier = entries(record), other_readings(record)
    # 0.1.0, whose scores have no interval, neither tested a user's method nor noted other scores.
    unchecked = [
        e.cell.method for e in found if not all(r.score.interval for r in e.tuned.readings)
    ]
    scores = [each.score for entry in found for each in entry.tuned.readings]
    if scores:
        tasks = (
            f"{s.episodes:,} {s.way}-way episodes with {s.queries} queries a class" for s in scores
        )
        start = (
            "These runs were scored on the test classes"
            if earlier or elsewhere or unchecked
            else "Only then were the test classes read"
        )
        yield f"{start}, on {_joined(tasks, 'or')}, which were the same for all methods and seeds."
        if transductive := [entry.cell.row for entry in found if entry.is_transductive]:
            yield f"A query's label depended on the other queries for {_joined(transductive)}."
        elif not record.code.keys() & unchecked:
            yield "No query's label depended on the other queries."
    if scores and all(score.grouped for score in scores):
        yield "A class's examples and queries came from different groups of photographs."
    if record.transfer:
        yield (
            "For a transfer, the same models were tested on the other data set's test classes, "
            "which share no class name and no file with those they were trained or chosen on."
        )
    if earlier:
        yield f"The test classes were also read {counted(earlier, 'time')} for runs not shown here."
    if elsewhere:
        counts = (f"{counted(n, 'time')} by fewsweep {command}" for command, n in elsewhere.items())
        yield f"Outside this comparison, the test classes were read {_joined(counts)}."
    yield (
        "A column's highest mean is bold, and ‡ marks the methods that are not significantly "
        "worse. The test is a one-sided t-test over seeds and test classes, with the seeds' "
        f"variance pooled over the column. Its level of {tested_risk(len(columns(record)))} is "
        "divided among all ordered pairs of methods in all columns. So equal methods are told "
        f"apart in at most {PROMISED_RISK:.0%} of tables, unless one's seeds differ far more than "
        "the others'."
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
