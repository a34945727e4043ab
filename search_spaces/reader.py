"""Reading a space from YAML, and checking it against the settings' types."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, NonNegativeInt

from ..models.errors import InputError, listing, suggest
from ..models.methods.base import Method
from ..models.registry import ROWS, find_method
from ..models.settings import Settings, Value
from ..pipeline.training.config import (
    DEFAULT_METHOD,
    SHARED_KEYS,
    UNSEARCHABLE,
    group_of,
    has_setting,
    with_our_keys,
)
from ..pipeline.training.settings import overridden
from .space import Domain, Pruning, Range, Sampler, Space, is_ordered
from .spellings import (
    MAX_BYTES,
    WANDB_SECTIONS,
    as_mapping,
    as_scalar,
    from_wandb,
    in_our_spelling,
    load_document,
)

MAX_GRID = 100_000
_PRESETS = Path(__file__).parent
ADAPTABLE = ("train_queries", "train_way")
_SECTIONS = ("sampler", "pruning", "settings", "methods", "start")
Methods = list[type[Method]]


class _Options(Settings):
    sampler: Sampler = "tpe"
    pruning: Pruning = Field(
        default_factory=lambda given: "pause" if given["sampler"] == "gp" else "asha"
    )


class _RunCap(Settings):
    run_cap: NonNegativeInt = 0


class _Scale(Settings):
    log: bool = False


def presets() -> dict[str, Path]:
    """Map each preset's name to its file."""
    return {path.stem: path for path in sorted(_PRESETS.glob("*.yaml"))}


def read_space(source: str, overrides: Mapping[str, Value] | None = None) -> Space:
    """Read a space from a YAML file or a preset's name. Each override replaces its key."""
    path = Path(source) if Path(source).is_file() else presets().get(source.lower())
    if path is None:
        raise InputError(
            f"The space {source} is neither a file nor a preset: {listing(presets(), 40)}."
        )
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a space.")
    try:
        space = _read(path, overrides)
        if path.parent != _PRESETS:
            return space.model_copy(update={"is_own_file": True})
        if space.start and "method" in (overrides or {}):
            space = _with_lent_point(space, _read(path, None).methods)
        adaptable = tuple(key for key in ADAPTABLE if key not in space.set_keys)
        return space.model_copy(update={"adaptable": adaptable, "preset": path.stem})
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None
    except InputError as error:
        raise InputError(f"Space {source}: {error}") from None


def _read(path: Path, overrides: Mapping[str, Value] | None) -> Space:
    with path.open("rb") as file:
        sections = as_mapping(load_document(file, _SECTIONS + WANDB_SECTIONS), "the file")
    if "parameters" not in sections:
        return parse_space(sections, dict(overrides or {}), path.parent)
    space = parse_space(from_wandb(sections), dict(overrides or {}), path.parent)
    cap = _RunCap.coerce("run_cap", as_scalar("run_cap", sections.get("run_cap", 0)))
    return space.model_copy(update={"trials": cap})


def parse_space(document: Any, overrides: dict[str, Value], folder: Path) -> Space:
    """Make a space of a parsed file, whose methods' own files are looked for from `folder`."""
    sections = as_mapping(document, "the file")
    if not sections:
        raise InputError("it is empty. Give it a `settings` or a `methods` section.")
    require_known_sections(sections, _SECTIONS)
    options = _Options.parse({k: as_scalar(k, sections[k]) for k in _SECTIONS[:2] if k in sections})
    if options.pruning == "pause" and options.sampler != "gp":
        raise InputError(
            "`pruning: pause` needs a sweep with `sampler: gp`. Choose asha, strict or none."
        )
    shared = as_mapping(sections.get("settings"), "settings")
    own: dict[type[Method], dict[str, Any]] = {}
    for name, section in as_mapping(sections.get("methods"), "methods").items():
        if (method := find_method(name, folder)) in own:
            raise InputError(f"{method.name} is under `methods` a second time. Keep one.")
        own[method] = with_our_keys(as_mapping(section, name), [method])
    chosen = in_our_spelling("method", (shared | overrides).get("method"))
    methods = _methods(chosen, list(own), Path() if "method" in overrides else folder)
    overrides = with_our_keys(overrides, methods)
    shared = overridden(with_our_keys(shared, methods), overrides)
    shared.pop("method", None)
    for key in shared:
        if not any(has_setting(method, key) for method in methods):
            group_of(key, methods[0])
    common = SHARED_KEYS.keys() - {key for method in methods for key in method.model_fields}
    space = Space(
        sampler=options.sampler,
        pruning=options.pruning,
        settings={k: _domain(SHARED_KEYS[k], k, v) for k, v in shared.items() if k in common},
        methods={
            m.name: _method_domains(m, shared, method_section(m, own), overrides) for m in methods
        },
        code={m.name: m.method_code for m in methods if m.method_code},
        start=_read_start(sections.get("start", []), methods, list(own), folder),
        set_keys=tuple(sorted(overrides)),
    )
    if space.sampler == "grid":
        _check_grid(space)
    return space


def require_known_sections(names: Iterable[str], known: Collection[str]) -> None:
    """Refuse a section of a file that is not among `known`, and say what may have been meant."""
    if unknown := [name for name in names if name not in known]:
        name = unknown[0]
        remedy = "Put it under `settings`." if name in SHARED_KEYS else suggest(name, known)
        raise InputError(f"Unknown section {name!r}. {remedy}")


def _methods(chosen: Any, listed: Methods, folder: Path) -> Methods:
    """Return the methods that `method` names, or else those under `methods`."""
    methods = listed or [find_method(DEFAULT_METHOD)]
    if chosen is not None:
        by_name = {method.name: method for method in listed}
        given = chosen if isinstance(chosen, list) else [chosen]
        names = [str(as_scalar("method", name)).strip() for name in given]
        methods = [by_name.get(name.lower()) or find_method(name, folder) for name in names]
    if not methods:
        raise InputError("method is an empty list. Name at least one.")
    methods = list(dict.fromkeys(methods))
    ((name, count),) = Counter(method.name for method in methods).most_common(1)
    if count > 1:
        raise InputError(f"two methods are called {name!r}. Give one another `name`.")
    return methods


def method_section(method: type[Method], own: dict[type[Method], dict[str, Any]]) -> dict[str, Any]:
    """Return a method's section.

    A paper's row with no section takes its method's, without the keys that make it that row.
    """
    if method in own or method.method_code or method.name not in ROWS:
        return own.get(method, {})
    row = ROWS[method.name]
    inherited = own.get(find_method(row.method), {})
    return {key: value for key, value in inherited.items() if key not in row.settings}


def _method_domains(
    method: type[Method],
    shared: dict[str, Any],
    section: dict[str, Any],
    overrides: dict[str, Value],
) -> dict[str, Domain]:
    given = {key: value for key, value in shared.items() if key in method.model_fields}
    kept = overridden(section, overrides).keys() - overrides.keys()
    for key, value in section.items():
        if key in (*UNSEARCHABLE, "method"):
            raise InputError(f"{key} must be the same for all methods. Put it under `settings`.")
        if key in kept:
            given[key] = value
    return {key: _domain(group_of(key, method), key, value) for key, value in given.items()}


def _domain(kind: type[Settings], key: str, given: Any) -> Domain:
    domain: Domain
    if isinstance(given := in_our_spelling(key, given), dict):
        domain = _range(kind, key, given)
    elif isinstance(given, list):
        if any(re.fullmatch(r"0\d+", str(choice)) for choice in given):
            raise InputError(
                f"the list of {key} seems to have decimal commas. Write 0.01, not 0,01."
            )
        choices = list(dict.fromkeys(kind.coerce(key, as_scalar(key, choice)) for choice in given))
        if not choices:
            raise InputError(f"{key} is an empty list. Give it at least one value.")
        if is_ordered(choices):
            choices.sort()
        domain = choices if len(choices) > 1 else choices[0]
    else:
        domain = kind.coerce(key, given)
    if key in UNSEARCHABLE and isinstance(domain, list | Range):
        raise InputError(f"{key} cannot be searched: trials would not compare. Give it one value.")
    return domain


def _range(kind: type[Settings], key: str, given: dict[str, Any]) -> Domain:
    low, high = (kind.coerce(key, as_scalar(key, given[end])) for end in ("low", "high"))
    log = bool(_Scale.coerce("log", as_scalar(key, given.get("log", False))))
    if isinstance(low, bool | str) or isinstance(high, bool | str):
        raise InputError(f"{key} is not a number, so it has no range. List its choices.")
    if low > high:
        raise InputError(f"the range of {key} has low {low} above high {high}. Swap them.")
    if log and low <= 0:
        raise InputError(f"the log range of {key} starts at {low}. Start it above zero.")
    return Range(low=low, high=high, log=log) if low < high else low


def _check_grid(space: Space) -> None:
    for method in space.methods:
        for key, domain in space.searched(method).items():
            if isinstance(domain, Range):
                raise InputError(f"a grid cannot cover the range of {key}. List its values.")
    if space.grid_size() > MAX_GRID:
        raise InputError(f"the grid has over {MAX_GRID:,} points. Shorten its lists, or use tpe.")


def _read_start(
    given: Any, methods: Methods, listed: Methods, folder: Path
) -> list[dict[str, Value]]:
    """Read the `start` points for the searched `methods`. Those in `listed` have a section."""
    if not isinstance(given, list):
        raise InputError("start must be a list of points, such as `- {lr: 0.002}`.")
    points = []
    for entry in given:
        values = {key: as_scalar(key, value) for key, value in as_mapping(entry, "start").items()}
        if "method" in values:
            kinds = _named(str(values.pop("method")), methods, listed, folder)
        else:
            # If none has all its keys, the first is kept, for the error or the note that follows.
            takers = [kind for kind in (*methods, *listed) if _has_all(kind, values)]
            kinds = [kind for kind in methods if kind in takers] or (takers or methods)[:1]
        points += [_point(kind, values) for kind in kinds]
    return points


def _with_lent_point(preset: Space, listed: Collection[str]) -> Space:
    """Start each method that the preset does not know from the shared keys of its first point."""
    known = {*listed, *(point["method"] for point in preset.start)}
    shared = {key: value for key, value in preset.start[0].items() if key in preset.settings}
    lent = [{"method": name, **shared} for name in preset.methods if name not in known]
    return preset.model_copy(update={"start": [*preset.start, *lent]})


def _named(name: str, methods: Methods, listed: Methods, folder: Path) -> Methods:
    """Return the methods that a point is for: the one named, and its rows that have no section."""
    known = (method for method in (*listed, *methods) if method.name == name.lower())
    kind = next(known, None) or find_method(name, folder)
    rows = [m for m in methods if m.name in ROWS and not m.method_code and m not in listed]
    heirs = [row for row in rows if ROWS[row.name].method == kind.name]
    return [method for method in methods if method is kind or method in heirs] or [kind]


def _has_all(kind: type[Method], values: Mapping[str, Value]) -> bool:
    return all(has_setting(kind, key) for key in with_our_keys(values, [kind]))


def _point(kind: type[Method], values: Mapping[str, Value]) -> dict[str, Value]:
    values = with_our_keys(values, [kind])
    return {"method": kind.name} | {k: group_of(k, kind).coerce(k, v) for k, v in values.items()}
