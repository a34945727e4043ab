"""Published 5-way accuracies, and how each one's protocol differs from ours."""

import csv
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ....models.settings import Value
from ...data.manifest import Manifest
from ...training.config import TrialConfig
from ...training.settings import Runtime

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
    # Our protocols of these names have lengths and schedules of our own.
    "frn": Citation("FRN's repository", None, {"cub": "100/50/50"}, crop=True),
    "bifrn": Citation("BiFRN's repository", None, {"cub": "130/20/50"}, crop=True),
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
