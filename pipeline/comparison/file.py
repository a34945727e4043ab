"""Reading the comparison's file that a user writes."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import Field

from ...models.errors import InputError, listing
from ...models.methods.base import Method
from ...models.registry import find_method
from ...models.settings import Settings
from ...search_spaces.reader import require_known_sections
from ...search_spaces.spellings import MAX_BYTES, as_mapping, as_scalar, load_document, plain_key
from ..training.config import with_our_keys
from ..training.settings import Task
from ..workspace import MAX_SEEDS

MAX_TRIALS, MAX_CELLS = 1000, 1000
_SECTIONS = ("packs", "methods", "shots", "trials", "seeds", "transfer", "settings", "pruning")
_PLURALS = {"pack": "packs", "method": "methods", "shot": "shots", "transfers": "transfer"}


class _Counts(Settings):
    trials: int = Field(8, ge=1, le=MAX_TRIALS)
    seeds: int = Field(3, ge=1, le=MAX_SEEDS)


class ListedMethod(NamedTuple):
    reference: str  # as typed
    kind: type[Method]
    own: dict[str, Any]  # the settings under it
    label: str | None  # of its row, if that is not the method's name
    place: int  # how often the method was listed before


@dataclass(frozen=True)
class ComparisonFile:
    folder: Path
    packs: dict[str, str]  # a name, to a path or a URI
    methods: list[ListedMethod]
    shots: list[int]
    trials: int
    seeds: int
    transfer: list[tuple[str, str]]
    settings: dict[str, Any]
    pruning: Any


def read_comparison_file(path: Path) -> ComparisonFile:
    """Read a comparison's file and check its form, without opening any pack."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is over {MAX_BYTES:,} bytes, the limit for a comparison.")
    data = path.read_bytes()
    sections = _sections(load_document(data, [*_SECTIONS, *_PLURALS]))
    # Read again, since a pack's name heads a column, and so keeps its case and its spaces.
    typed = {_section_name(k): v for k, v in yaml.load(data, yaml.BaseLoader).items()}
    packs = _packs(typed.get("packs"), path.parent)
    methods = _methods(sections.get("methods"), path.parent)
    kinds = [listed.kind for listed in methods]
    settings = with_our_keys(as_mapping(sections.get("settings"), "settings"), kinds)
    if "method" in settings or ("shot" in settings and "shots" in sections):
        key = "method" if "method" in settings else "shot"
        raise InputError(f"{key} is under `settings`. Give it under `{key}s` alone.")
    shots = _items(sections.get("shots", settings.pop("shot", "1")), "shots")
    counts = _Counts.parse(
        {k: _text(sections[k], k) for k in _Counts.model_fields & sections.keys()}
    )
    read = ComparisonFile(
        folder=path.parent,
        packs=packs,
        methods=methods,
        shots=[*dict.fromkeys(int(Task.coerce("shot", _text(shot, "shots"))) for shot in shots)],
        trials=counts.trials,
        seeds=counts.seeds,
        transfer=_transfer(typed.get("transfer"), packs),
        settings=settings,
        pruning=sections.get("pruning"),
    )
    if not 0 < (cells := len(packs) * len(read.methods) * len(read.shots)) <= MAX_CELLS:
        raise InputError(
            f"its packs, methods and shots make {cells:,} cells. Give 1 to {MAX_CELLS:,}."
        )
    return read


def _section_name(key: str) -> str:
    return _PLURALS.get(plain_key(key), plain_key(key))


def _sections(document: Any) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for key, value in as_mapping(document, "the file").items():
        if (name := _section_name(key)) in sections:
            raise InputError(f"{name} is given a second time. Keep one.")
        sections[name] = value
    require_known_sections(sections, _SECTIONS)
    examples = {"packs": "{birds: cub.pack}", "methods": "[ndpnet, protonet]"}
    for name, example in examples.items():
        if not sections.get(name):
            raise InputError(f"it names no {name}. Add a line such as `{name}: {example}`.")
    return sections


def _text(given: Any, where: str) -> str:
    return str(as_scalar(where, given)).strip()


def _items(given: Any, where: str) -> list[Any]:
    """Read a list, whose brackets may have been left out."""
    if isinstance(given, list):
        return given
    return [item for item in re.split(r"[,;]", _text(given, where)) if item.strip()]


def _entries(given: Any, where: str) -> list[tuple[str, Any]]:
    """Read the pairs of a mapping, or of a list of names and mappings. A bare name has None."""
    items = [given] if isinstance(given, dict) else _items(given, where)
    mappings = (item if isinstance(item, dict) else {_text(item, where): None} for item in items)
    return [(key.strip(), value) for mapping in mappings for key, value in mapping.items()]


def _packs(given: Any, folder: Path) -> dict[str, str]:
    packs: dict[str, str] = {}
    for key, value in _entries(given, "packs"):
        name, location = (Path(key).stem, key) if value is None else (key, _text(value, key))
        if not name or not location:
            raise InputError(f"the pack {key!r} needs a name and a path, as in `birds: cub.pack`.")
        if plain_key(name) in map(plain_key, packs):
            raise InputError(f"two packs are called {name!r}. Give each a name: `birds: cub.pack`.")
        packs[name] = location if "://" in location else str(folder / Path(location).expanduser())
    return packs


def _methods(given: Any, folder: Path) -> list[ListedMethod]:
    listed: list[ListedMethod] = []
    for reference, section in _entries(given, "methods"):
        kind = find_method(reference, folder)
        own = with_our_keys(as_mapping(section, reference), [kind])
        label = _text(own.pop("name"), "name") if "name" in own else None
        same = [other for other in listed if other.kind.name == kind.name]
        if any(other.kind is not kind or other.own == own for other in same):
            raise InputError(
                f"two methods are called {kind.name!r}. To list one twice, give it other settings "
                "each time. For two classes of your own, give one another `name` in its code."
            )
        listed.append(ListedMethod(reference, kind, own, label, len(same)))
    repeated = {each.kind for each in listed if each.place}
    for number, each in enumerate(listed):
        if each.kind in repeated and each.own and not each.label:
            settings = (
                f"{k}={v}" if isinstance(v, str) else f"{k} searched" for k, v in each.own.items()
            )
            listed[number] = each._replace(label=f"{each.kind.name} ({', '.join(settings)})")
    ((label, count),) = Counter(each.label or each.kind.name for each in listed).most_common(1)
    if count > 1:
        raise InputError(
            f"two rows would be called {label!r}. Give one a `name` among its settings."
        )
    return listed


def _transfer(given: Any, packs: dict[str, str]) -> list[tuple[str, str]]:
    if isinstance(given, list):
        items = [given] if given and all(isinstance(each, str) for each in given) else given
    else:
        items = [as_mapping(given, "transfer")]
    names, pairs = {plain_key(name): name for name in packs}, []
    for pair in (p for item in items for p in (item.items() if isinstance(item, dict) else [item])):
        if isinstance(pair, str) or len(pair) != 2:
            raise InputError("transfer takes pairs of packs, as in `[[trained on, tested on]]`.")
        for name in pair:
            if plain_key(_text(name, "transfer")) not in names:
                raise InputError(f"transfer names {name!r}, but the packs are {listing(packs)}.")
        source, target = (names[plain_key(name)] for name in pair)
        if source == target:
            raise InputError(f"transfer pairs {source!r} with itself, which has a column anyway.")
        pairs.append((source, target))
    return list(dict.fromkeys(pairs))
