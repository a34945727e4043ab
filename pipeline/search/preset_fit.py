"""Fitting a preset's training episodes to a pack, since a preset cannot know the user's classes."""

from ...models.errors import InputError
from ...search_spaces.points import trial_config
from ...search_spaces.space import Domain, Space
from ..data.pack import Pack


def fit_preset(space: Space, pack: Pack) -> Space:
    """Its lists of `train_queries` and `train_way` gain the default, and lose what cannot run."""
    sizes = pack.manifest.splits["train"].counts
    methods = {name: own | _fitted(space, name, sizes) for name, own in space.methods.items()}
    return space.model_copy(update={"methods": methods})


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
