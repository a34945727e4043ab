"""Published 5-way accuracies, and how each one's protocol differs from ours."""

import csv
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...data.manifest import Manifest
from ...training.config import Recipe, TrialConfig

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
_CUB_2010_IMAGES = 6033
# The papers' rows that are methods with their defaults.
_ROWS = {"lrpabn": "lrpabn_cpt", "pabn": "pabn_cpt"}


@dataclass(frozen=True)
class Source:
    title: str
    protocol: str | None  # ours that follows it
    splits: Mapping[str, str]  # by data set: our name for its lists of classes, or their counts
    crop: bool = False
    cub_edition: int = 2011


_DN4 = {"cub": "cub-dn4", "dogs": "dogs-dn4", "cars": "cars-dn4"}
SOURCES = {
    "lrpabn-4": Source(
        "LRPABN's Table IV", "lrpabn-2", _DN4 | {"cub": "120/30/50", "nabirds": "350/66/139"}
    ),
    "lrpabn-3": Source(
        "LRPABN's Table III",
        "lrpabn-1",
        {"cub": "150/0/50", "dogs": "90/0/30", "cars": "147/0/49", "nabirds": "416/0/139"},
    ),
    "atlnet": Source("ATL-Net's Table 3", None, _DN4, cub_edition=2010),
    "ndpnet": Source("derived from the margins in NDPNet's text", "ndpnet", _DN4),
    # Our protocols of these names have lengths and schedules of our own.
    "frn": Source("FRN's repository", None, {"cub": "100/50/50"}, crop=True),
    "bifrn": Source("BiFRN's repository", None, {"cub": "130/20/50"}, crop=True),
}


class Published(NamedTuple):
    source: str
    method: str
    data: str
    shot: int
    accuracy: float
    ci95: float | None


def published(methods: Iterable[str]) -> list[Published]:
    wanted = {_ROWS.get(method, method) for method in methods}
    with Path(__file__).with_suffix(".csv").open() as file:
        _, *rows = csv.reader(file)
    return [
        Published(source, method, data, int(shot), _share(percent), _share(ci95) if ci95 else None)
        for source, method, data, shot, percent, ci95 in rows
        if method in wanted
    ]


def _share(percent: str) -> float:
    return round(float(percent) / 100, 4)


def data_set(manifest: Manifest) -> str | None:
    """Which of the papers' data sets the pack holds all of, if any."""
    named = _split_name(manifest).partition("-")[0]
    if manifest.split_origin.official and named in DATA_SETS:
        return named
    return _DOWNLOADS.get((manifest.layout, manifest.classes))


def _split_name(manifest: Manifest) -> str:
    return manifest.split_origin.description.partition(",")[0]


def differences(figure: Published, manifest: Manifest, recipes: Iterable[Recipe]) -> list[str]:
    """What the publication did, wherever the pack or any of the recipes did otherwise."""
    source, found = SOURCES[figure.source], []
    edition = 2010 if manifest.images <= _CUB_2010_IMAGES else 2011
    if figure.data == "cub" and edition != source.cub_edition:
        found.append(f"CUB's {source.cub_edition} edition")
    split = source.splits[figure.data]
    if not manifest.split_origin.official or _split_name(manifest) != split:
        found.append(f"another split of the classes ({split})")
    if manifest.size != _SIZE:
        found.append(f"{_SIZE} px images")
    if manifest.crop != source.crop:
        found.append("images cut to their boxes" if source.crop else "uncropped images")
    if not all(_follows(recipe, source.protocol) for recipe in recipes):
        found.append("other training" + f" (protocol={source.protocol})" * bool(source.protocol))
    return found


def _follows(recipe: Recipe, protocol: str | None) -> bool:
    if protocol is None:
        return False
    theirs = TrialConfig.parse({"protocol": protocol, "shot": recipe.shot}).recipe
    harmless = {"seed", "eval_seed", "precision", "cuda_graph"}
    return recipe.model_dump(exclude=harmless) == theirs.model_dump(exclude=harmless)
