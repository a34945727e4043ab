"""Points of a space, and the trial that each one configures."""

import json
from collections.abc import Mapping

from ..models.pretrained.names import is_pretrained
from ..models.settings import Value
from ..pipeline.training.config import TrialConfig
from ..pipeline.training.settings import Runtime
from .space import Range, Space, extremes, nearest

Point = dict[str, Value]  # a value for each of a method's searched keys


def trial_config(space: Space, method: str, point: Mapping[str, Value]) -> TrialConfig:
    # The method's own encoder could take none of a pretrained one's settings.
    first = next(iter(_pretrained_choices(space, method)))
    values = {"method": method, **first, **space.fixed(method), **point}
    return TrialConfig.parse(values, space.code.get(method)).with_encoders(space.encoders)


def default_point(space: Space, method: str) -> Point:
    """The method's defaults, or what is nearest to them in the space."""
    defaults = trial_config(space, method, {}).flat()
    return {key: nearest(domain, defaults[key]) for key, domain in space.searched(method).items()}


def edge_points(space: Space, method: str) -> list[Point]:
    """The default point, then that point with one key at each of its choices or ends."""
    default, searched = default_point(space, method), space.searched(method).items()
    return [default, *(default | {key: v} for key, domain in searched for v in extremes(domain))]


def runtime_settings(space: Space, method: str) -> dict[str, Value]:
    """How the space has a method's trials run, apart from any such key that it searches."""
    runtime = Runtime.from_stored(space.fixed(method))
    return runtime.model_dump(exclude=set(space.searched(method)))


def start_points(space: Space) -> list[tuple[str, Point]]:
    """The listed points, each as the nearest that the space has. `--set` may have narrowed it.

    One that names no encoder is tried on each of a list of pretrained ones.
    """
    found = []
    for listed in space.start:
        if (method := str(listed["method"])) in space.methods:
            searched = space.searched(method).items()
            given = {k: _nearest(k, domain, listed[k]) for k, domain in searched if k in listed}
            default = default_point(space, method)
            found += [(method, default | e | given) for e in _pretrained_choices(space, method)]
    return found


def known_points(space: Space) -> list[tuple[str, Point]]:
    """The first trials, each as a method and a point: the defaults, and the listed ones."""
    defaults = [(method, default_point(space, method)) for method in space.methods]
    return distinct_points(defaults + start_points(space))


def distinct_points(points: list[tuple[str, Point]]) -> list[tuple[str, Point]]:
    return list({json.dumps(each, sort_keys=True): each for each in points}.values())


def _pretrained_choices(space: Space, method: str) -> list[Point]:
    """One empty point, unless the method searches among pretrained encoders alone."""
    names = extremes(space.searched(method).get("encoder", ""))
    return [{"encoder": name} for name in names] if all(map(is_pretrained, names)) else [{}]


def _nearest(key: str, domain: list[Value] | Range, wanted: Value) -> Value:
    """A point that tunes the encoder stays one, if the space has any."""
    if key == "tune_blocks" and wanted and isinstance(domain, list) and wanted not in domain:
        numbers: list[Value] = [each for each in domain if each and each != "all"]
        domain = numbers or [each for each in domain if each] or domain
    return nearest(domain, wanted)
