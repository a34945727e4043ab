"""Refusing a pack that is too small, in one message with all that would have to change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...models.errors import InputError, TooSmall
from ..data.episodes import settings_that_fit
from ..data.names import Split
from ..data.pack import Pack
from ..data.sampling import EpisodeShape
from .config import TrialConfig

_GALLERY = (
    "To label photographs, you need no training. A gallery works from two classes of one "
    "photograph:\n  fewsweep gallery build hf:facebook/dinov2-small EXAMPLES GALLERY"
)


class _Need(NamedTuple):
    split: Split
    shape: EpisodeShape
    prefix: str  # of the settings that give the shape


def require_enough_data(
    pack: Pack, scored: Sequence[Split], trials: Callable[[dict[str, int]], Iterable[TrialConfig]]
) -> None:
    """Refuse a pack on which some trial cannot train, or cannot be scored on those splits.

    `trials` lists the trials that there would be if the given settings were fixed.
    """

    def unmet(settings: dict[str, int]) -> Iterator[_Need]:
        for config in trials(settings):
            needs = [_Need(split, config.task.shape(pack, split), "") for split in scored]
            for need in (*needs, _Need("train", config.recipe.shape, "train_")):
                if not need.shape.fits(pack.manifest.splits[need.split].counts):
                    yield need

    if (first := next(unmet({}), None)) is None:
        return
    problem = f"There is too little data. {_describe(pack, first)}\n{_GALLERY}\n"
    # One setting's default follows another's, so each change is tried before the next is chosen.
    need: _Need | None = first
    settings: dict[str, int] = {}
    with suppress(InputError):  # a method may refuse the lower settings
        while need and (lower := settings_that_fit(pack, *need)):
            settings |= lower
            need = next(unmet(settings), None)
    if need is None:
        raise TooSmall(f"{problem}Or go on with smaller episodes:", settings)
    raise TooSmall(
        f"{problem}Even the smallest episodes need two classes of two images in each split. Add "
        "photographs, or divide the classes differently with --splits."
    )


def _describe(pack: Pack, need: _Need) -> str:
    shape, sizes = need.shape, pack.manifest.splits[need.split].counts
    large = sum(size >= shape.images_per_class for size in sizes)
    return (
        f"The {need.split} split needs {shape.way} classes of {shape.images_per_class} or more "
        f"images, and has {large}."
    )
