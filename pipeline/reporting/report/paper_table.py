"""The table that papers print: methods by data set and shot, with published figures beside ours."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ....models.settings import Value
from ..tables import counted, marked, pretrained_note, settings_text
from .final_scores import ScoredTrial
from .leaderboards import duration, seconds
from .parts import Table
from .published import (
    DATA_SETS,
    SOURCES,
    WAY,
    changed_settings,
    data_set,
    differences,
    published,
    row_name,
)

Records = list[dict[str, Value | None]]
Rows = dict[str, dict[str, str]]  # by the row's name and the column's heading


def paper_table(results: Sequence[ScoredTrial]) -> Table:
    """Tabulate the test scores beside the published ones. A column's share the same episodes."""
    packs = [*dict.fromkeys(result.pack.manifest.digest for result in results)]
    by_key = defaultdict(list)
    for result in results:
        test = result.test
        task = (test.way, test.shot, test.queries, test.episodes, result.config.task.eval_seed)
        by_key[packs.index(result.pack.manifest.digest), task].append(result)
    columns = {
        f"{_data_name(each[0])}, {each[0].test.way}-way {each[0].test.shot}-shot [{number}]": each
        for number, (_, each) in enumerate(sorted(by_key.items()), 1)
    }
    ours, records = _ours(columns)
    theirs, more_records, marks = _theirs(columns)
    rows = [
        {"Method": name, **{heading: cells.get(heading, "–") for heading in columns}}
        for name, cells in (ours | theirs).items()
    ]
    notes = [
        "Accuracy on the test classes in percent, with its 95% interval over episodes. Each of "
        "ours is one run: its method's best on validation. In brackets is that method's search "
        "budget, in trials and workers' time.",
        *(f"[{n}] {_described(each)}" for n, each in enumerate(columns.values(), 1)),
        *marks,
        *pretrained_note(result.trial.pretrained for result in results),
    ]
    return Table("comparison", "Methods by data set and shot", rows, records + more_records, notes)


def _data_name(result: ScoredTrial) -> str:
    return DATA_SETS.get(data_set(result.pack.manifest) or "", result.pack.folder.name)


def _described(results: list[ScoredTrial]) -> str:
    result = results[0]
    manifest, test = result.pack.manifest, result.test
    return (
        f"Pack {manifest.digest[:12]}: {manifest.size} px, "
        f"{'cut to boxes' if manifest.crop else 'uncropped'}, "
        f"{len(manifest.splits['test'].classes)} test classes; split: "
        f"{manifest.split_origin.description}. {test.episodes:,} episodes with {test.queries} "
        f"queries, from seed {result.config.task.eval_seed}. "
    ) + " ".join(map(_origin, results))


def _origin(result: ScoredTrial) -> str:
    trial, changed = result.trial, _changed(result)
    return (
        f"{trial.method} is trial {trial.number} of {result.sweep.name}, trained for "
        f"{counted(trial.episodes, 'episode')}{f' with {changed}' if changed else ''}."
    )


def _changed(result: ScoredTrial) -> str:
    searched = result.sweep.searched(result.trial) if not result.trial.is_default else {}
    return settings_text(changed_settings(result.config) | searched)


def _method(result: ScoredTrial) -> str:
    trial = result.trial
    encoder = f" on {trial.pretrained}" if trial.pretrained else ""
    return marked(trial.method + encoder, trial.pretrained)


def _ours(columns: dict[str, list[ScoredTrial]]) -> tuple[Rows, Records]:
    """Make our rows. Two sweeps of a method each get one, so no test score picks between them."""
    cells = [(heading, result) for heading, each in columns.items() for result in each]
    sharing = Counter((heading, _method(result)) for heading, result in cells)
    rows: Rows = defaultdict(dict)
    records: Records = []
    for heading, result in sorted(cells, key=lambda cell: bool(cell[1].trial.pretrained)):
        sweep, trial, test, name = result.sweep, result.trial, result.test, _method(result)
        spent = sum(map(seconds, result.competing_trials))
        budget = f"{counted(len(result.competing_trials), 'trial')}, {duration(spent)}"
        budget += ", still running" if sweep.driver else ""
        name += f" (sweep {sweep.name})" if sharing[heading, name] > 1 else ""
        rows[name][heading] = f"{test.accuracy * 100:.2f} ± {test.ci95 * 100:.2f} ({budget})"
        records.append(
            {
                "method": trial.method,
                "pretrained": trial.pretrained,
                "data": _data_name(result),
                **test.model_dump(exclude={"transductive"}),
                "source": "fewsweep",
                "digest": result.pack.manifest.digest,
                "sweep": sweep.name,
                "trial": trial.number,
                "settings": _changed(result),
                "trials": len(result.competing_trials),
                "episodes_trained": sum(rival.episodes for rival in result.competing_trials),
                "seconds": round(spent, 1),
                "running": sweep.driver is not None,
            }
        )
    return rows, records


def _theirs(columns: dict[str, list[ScoredTrial]]) -> tuple[Rows, Records, list[str]]:
    """Make the rows of published figures, and notes on how their protocols differ from ours."""
    rows: Rows = defaultdict(dict)
    records: Records = []
    marks: dict[str, str] = {}
    for heading, results in columns.items():
        manifest, test = results[0].pack.manifest, results[0].test
        for figure in published(result.trial.method for result in results):
            if (figure.data, WAY, figure.shot) != (data_set(manifest), test.way, test.shot):
                continue
            text = f"{figure.accuracy * 100:.2f}"
            text += f" ± {figure.ci95 * 100:.2f}" if figure.ci95 else ""
            ours = [r.config for r in results if row_name(r.trial.method) == figure.method]
            found = "; ".join(differences(figure, manifest, ours))
            if found:
                text += f" {marks.setdefault(found, f'[p{len(marks) + 1}]')}"
            source = SOURCES[figure.source].title
            rows[f"{figure.method}, published ({source})"][heading] = text
            records.append(
                {
                    "method": figure.method,
                    "data": DATA_SETS[figure.data],
                    "accuracy": figure.accuracy,
                    "ci95": figure.ci95,
                    "way": WAY,
                    "shot": figure.shot,
                    "source": source,
                    "digest": None,
                    "differs_from": manifest.digest if found else None,
                    "differences": found,
                }
            )
    notes = [f"{mark} Not the same protocol. It had: {found}." for found, mark in marks.items()]
    return rows, records, notes
