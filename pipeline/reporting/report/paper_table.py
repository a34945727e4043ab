"""The table that papers print: our test scores by data set and shot, beside published ones.

`published.csv` has LRPABN's Tables III and IV, without PCM's rows, which are on AlexNet. It also
has ATL-Net's Table 3, and the figures in the repositories of FRN and BiFRN.
"""

import csv
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ....models.checkpoint import Model
from ....models.pretrained.names import is_pretrained
from ....models.settings import Value
from ...data.manifest import Manifest
from ...data.pack import Pack
from ...search.records import Sweep, TrialRecord
from ...training.config import TrialConfig
from ...training.evaluation import read_test_classes
from ...training.scores import Score
from ...training.settings import Runtime
from ..tables import counted, marked, pretrained_note, settings_text
from .leaderboards import duration, seconds
from .parts import Table

WAY = 5
DATA_SETS = {"cub": "CUB", "dogs": "Stanford Dogs", "cars": "Stanford Cars", "nabirds": "NABirds"}

_SIZE = 84
# A whole download, by its layout and its number of classes.
_DOWNLOADS = {
    ("CUB layout", 200): "cub",
    ("Stanford Dogs", 120): "dogs",
    ("Stanford Cars", 196): "cars",
    ("NABirds", 555): "nabirds",
}
_IMAGES = {"cub": 11_788, "dogs": 20_580, "cars": 16_185, "nabirds": 48_562}
_CUB_2010_IMAGES = 6033
_LEFT_OUT = 0.03  # the share that copies and damaged files may account for
# The papers' rows that are methods with their defaults.
_ROWS = {"lrpabn": "lrpabn_cpt", "pabn": "pabn_cpt"}

Records = list[dict[str, Value | None]]
Rows = dict[str, dict[str, str]]  # by the row's name and the column's heading


@dataclass(frozen=True)
class Citation:
    title: str
    protocol: str | None  # our protocol that follows its training
    splits: Mapping[str, str]  # by data set: our name for its lists of classes, or their counts
    crop: bool = False
    cub_edition: int = 2011


_DN4 = {"cub": "cub-dn4-2019", "dogs": "dogs-dn4", "cars": "cars-dn4"}
SOURCES = {
    "lrpabn-4": Citation(
        "LRPABN's Table IV", "lrpabn-2", _DN4 | {"cub": "120/30/50", "nabirds": "350/66/139"}
    ),
    "lrpabn-3": Citation(
        "LRPABN's Table III",
        "lrpabn-1",
        {"cub": "150/0/50", "dogs": "90/0/30", "cars": "147/0/49", "nabirds": "416/0/139"},
    ),
    "atlnet": Citation("ATL-Net's Table 3", None, _DN4, cub_edition=2010),
    "ndpnet": Citation(
        "derived from the margins in NDPNet's text", "ndpnet", _DN4, cub_edition=2010
    ),
    "frn": Citation("FRN's repository", "frn", {"cub": "cub-frn"}, crop=True),
    "bifrn": Citation("BiFRN's repository", "bifrn", {"cub": "cub-bifrn"}, crop=True),
}


class Published(NamedTuple):
    source: str
    method: str
    data: str
    shot: int
    accuracy: float
    ci95: float | None


def row_name(method: str) -> str:
    return _ROWS.get(method, method)


def published(methods: Iterable[str]) -> list[Published]:
    """List the published figures for these methods."""
    wanted = set(map(row_name, methods))
    with Path(__file__).with_name("published.csv").open() as file:
        _, *rows = csv.reader(file)
    return [
        Published(source, method, data, int(shot), _share(percent), _share(ci95) if ci95 else None)
        for source, method, data, shot, percent, ci95 in rows
        if method in wanted
    ]


def _share(percent: str) -> float:
    return round(float(percent) / 100, 4)


def data_set(manifest: Manifest) -> str | None:
    """Name the papers' data set whose classes the pack has, if there is one."""
    named = _split_name(manifest).partition("-")[0]
    if manifest.split_origin.official and named in DATA_SETS:
        return named
    return _DOWNLOADS.get((manifest.layout, manifest.classes))


def _split_name(manifest: Manifest) -> str:
    return manifest.split_origin.description.partition(",")[0]


def differences(figure: Published, manifest: Manifest, configs: Sequence[TrialConfig]) -> list[str]:
    """List how the publication's set-up differs from the pack and from our trials."""
    source, found = SOURCES[figure.source], []
    is_2010 = figure.data == "cub" and source.cub_edition == 2010
    images = _CUB_2010_IMAGES if is_2010 else _IMAGES[figure.data]
    if not math.isclose(manifest.images, images, rel_tol=_LEFT_OUT):
        edition = f" (the {source.cub_edition} edition)" if figure.data == "cub" else ""
        found.append(f"{images:,} images{edition}")
    split = source.splits[figure.data]
    if not manifest.split_origin.official or _split_name(manifest) != split:
        found.append(f"another split of the classes ({split})")
    if manifest.size != _SIZE:
        found.append(f"{_SIZE} px images")
    if manifest.crop != source.crop:
        found.append("images cut to their boxes" if source.crop else "uncropped images")
    if any(changed_settings(config) for config in configs):
        found.append("the method's own settings")
    if not all(_follows(config, source.protocol) for config in configs):
        named = f" (protocol={source.protocol})" if source.protocol else ""
        found.append(f"other training{named}")
    return found


def changed_settings(config: TrialConfig) -> dict[str, Value]:
    """Return the method's settings that differ from its defaults under the trial's protocol."""
    method, task = config.method, config.task
    given: dict[str, Value] = {"method": method.name, "protocol": config.recipe.protocol}
    given |= {"way": task.way, "shot": task.shot}
    default = TrialConfig.parse(given, method.method_code).method
    return {key: value for key, value in method if value != getattr(default, key)}


def _follows(config: TrialConfig, protocol: str | None) -> bool:
    if protocol is None:
        return False
    theirs = TrialConfig.parse({"protocol": protocol, "shot": config.task.shot})
    harmless = {"seed", "eval_seed", *Runtime.model_fields}
    ours = config.shared()
    return all(ours.get(k) == value for k, value in theirs.shared().items() if k not in harmless)


@dataclass(frozen=True)
class ScoredTrial:
    """A method's best trial in a sweep, with its score on the test classes."""

    sweep: Sweep
    pack: Pack
    trial: TrialRecord
    config: TrialConfig
    test: Score

    @property
    def competing_trials(self) -> list[TrialRecord]:
        """The trials that it was picked from, itself included."""
        ours = (self.trial.method, self.trial.pretrained)
        return [trial for trial in self.sweep.trials if (trial.method, trial.pretrained) == ours]


def score_on_test(
    sweep: Sweep, pack: Pack, trial: TrialRecord, model: Model, cache: Path
) -> ScoredTrial:
    config = TrialConfig.from_stored(trial.params, model.card.code)
    return ScoredTrial(sweep, pack, trial, config, read_test_classes(model, pack, cache).score)


def paper_table(results: Sequence[ScoredTrial]) -> Table:
    """Tabulate the test scores beside the published ones. A column's share the same episodes."""
    packs = [*dict.fromkeys(result.pack.manifest.digest for result in results)]
    by_key = defaultdict(list)
    for result in results:
        test, manifest = result.test, result.pack.manifest
        task = (test.way, test.shot, test.queries, test.episodes, result.config.task.eval_seed)
        by_key[packs.index(manifest.digest), task, manifest.grouping or ""].append(result)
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
        f"queries{', across groups' if test.grouped else ''}, from seed "
        f"{result.config.task.eval_seed}. "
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
    encoder = f" on {trial.pretrained}" if is_pretrained(trial.pretrained) else ""
    return marked(
        trial.method + encoder, trial.pretrained, bool(trial.score and trial.score.transductive)
    )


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
                **test.model_dump(exclude={"transductive", "interval", "grouped"}),
                "source": "fewsweep",
                "digest": result.pack.manifest.digest,
                "sweep": sweep.name,
                "trial": trial.number,
                "settings": _changed(result),
                "trials": len(result.competing_trials),
                "episodes_trained": sum(rival.episodes for rival in result.competing_trials),
                "seconds": round(spent, 1),
                "running": sweep.driver is not None,
                "transductive": test.transductive,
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
