"""The points of a space, the trial that each one configures, and the defaults that fill it in."""

from collections.abc import Iterator, Mapping, Sequence

from ...models.errors import InputError
from ...models.pretrained.names import is_pretrained
from ...models.registry import stored_method
from ...models.settings import Value
from ...search_spaces.space import Domain, Point, Space, extremes, nearest
from ..data.names import Split
from ..data.pack import Pack
from ..training.config import TrialConfig, known_settings
from ..training.enough_data import require_enough_data
from ..training.settings import Runtime
from .distinct import distinct_points
from .records import Defaults
from .tuning_policy import nearest_start


def trial_config(space: Space, method: str, point: Mapping[str, Value]) -> TrialConfig:
    """Configure the trial at a point, with the space's fixed values and pinned encoders."""
    # The method's own encoder could take none of a pretrained one's settings.
    first = next(iter(_pretrained_choices(space, method)))
    values = {"method": method, **first, **space.fixed(method), **point}
    return TrialConfig.parse(values, space.code.get(method)).with_encoders(space.encoders)


def default_point(space: Space, method: str) -> Point:
    """Return the point of the space that is nearest to a method's defaults."""
    defaults = trial_config(space, method, {}).flat()
    return {key: nearest(domain, defaults[key]) for key, domain in space.searched(method).items()}


def edge_points(space: Space, method: str) -> list[Point]:
    """List the default point, and then that point with one key at each of its choices or ends."""
    default, searched = default_point(space, method), space.searched(method).items()
    return [default, *(default | {key: v} for key, domain in searched for v in extremes(domain))]


def runtime_settings(space: Space, method: str) -> dict[str, Value]:
    """Return the runtime settings of a method's trials, apart from any that are searched."""
    runtime = Runtime.from_stored(space.fixed(method))
    return runtime.model_dump(exclude=set(space.searched(method)))


def start_points(space: Space) -> list[tuple[str, Point]]:
    """Return the nearest point that the space has to each listed one, which `--set` may exclude.

    A point that names no encoder is tried on each of a list of pretrained ones.
    """
    found = []
    for listed in space.start:
        if (method := str(listed["method"])) in space.methods:
            searched = space.searched(method).items()
            given = {k: nearest_start(k, d, listed[k]) for k, d in searched if k in listed}
            default = default_point(space, method)
            found += [(method, default | e | given) for e in _pretrained_choices(space, method)]
    return found


def known_points(space: Space) -> list[tuple[str, Point]]:
    """List the first trials, each as a method and a point: the defaults, then the listed ones."""
    defaults = [(method, default_point(space, method)) for method in space.methods]
    return list(distinct_points(space, defaults + start_points(space)))


def _pretrained_choices(space: Space, method: str) -> list[Point]:
    """List the method's encoders if all are pretrained, or else return one empty point."""
    names = extremes(space.searched(method).get("encoder", ""))
    return [{"encoder": name} for name in names] if all(map(is_pretrained, names)) else [{}]


def method_defaults(space: Space, method: str) -> dict[str, Value]:
    """Return a method's value of each key that the space leaves out, for its sweep to store.

    A key that follows a searched one, as `eval_every` follows `episodes`, is not listed.
    """
    first, *others = (trial_config(space, method, p).identity() for p in edge_points(space, method))
    given = {"method", *space.domains(method)}
    if any(each["images"] for each in (first, *others)):
        given.add("episodes")
    return {
        key: value
        for key, value in first.items()
        if key not in given and all(other[key] == value for other in others)
    }


def with_defaults(space: Space, defaults: Defaults) -> Space:
    """Return the space that trials are drawn from, in which the sweep's defaults are fixed."""
    methods = {
        name: known_settings(stored_method(name, space.code.get(name)), defaults[name]) | domains
        for name, domains in space.methods.items()
    }
    return space.model_copy(update={"methods": methods})


def fit_preset(space: Space, pack: Pack) -> Space:
    """Fit a preset's training episodes to a pack, whose classes the preset cannot know.

    Its lists of `train_queries` and `train_way` gain the default, and lose what cannot run.
    """
    sizes = pack.manifest.splits["train"].counts
    methods = {name: own | _fitted(space, name, sizes) for name, own in space.methods.items()}
    return space.model_copy(update={"methods": methods})


def require_enough_for_space(space: Space, pack: Pack, scored: Sequence[Split]) -> None:
    """Refuse a pack that is too small for any of the space's trials, once a preset is fitted."""

    def trials(settings: Mapping[str, Value]) -> Iterator[TrialConfig]:
        fitted = fit_preset(space.with_fixed(settings), pack)
        for method in fitted.methods:
            yield from (trial_config(fitted, method, p) for p in edge_points(fitted, method))

    require_enough_data(pack, scored, trials)


def _fitted(space: Space, method: str, class_sizes: list[int]) -> dict[str, Domain]:
    fitted: dict[str, Domain] = {}
    largest: dict[str, int] = {}  # so that every pair of the choices fits

    def fits(key: str, choice: int) -> bool:
        try:
            config = trial_config(space, method, largest | {key: choice})
        except InputError:  # as for a GNN, which has one way
            return False
        return config.recipe.shape.fits(class_sizes)

    for key in space.adaptable:
        if isinstance(listed := space.domains(method).get(key), list):
            default = getattr(trial_config(space, method, {}).recipe, key)
            choices = {default, *(int(c) for c in listed if fits(key, int(c)))}
            largest[key] = max(choices)
            fitted[key] = sorted(choices) if len(choices) > 1 else largest[key]
    return fitted
