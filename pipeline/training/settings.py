"""The settings that belong to no phase: the task, the images' views, the start and the runtime."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from ...models.checkpoint import CARD, read_card
from ...models.errors import InputError
from ...models.preprocessing import View
from ...models.settings import Settings
from ..data.augment import AugmentationName
from ..data.episodes import drawable
from ..data.names import Split
from ..data.pack import Pack
from ..data.sampling import EpisodeShape

T = TypeVar("T")

MAX_SEED = 2**32 - 1
_DIGEST_DIGITS = 12
# The limits of one score, whose episodes are held in memory at four bytes for each image.
MAX_SCORED_EPISODES, MAX_SCORED_IMAGES = 1_000_000, 200_000_000


def count_or_all(least: int) -> BeforeValidator:
    """Make a validator that reads a whole number of `least` or more, or the word `all`."""

    def read(value: object) -> int | str:
        text = str(value).strip().lower().removesuffix(".0")
        if text != "all" and not (text.isdecimal() and int(text) >= least):
            raise ValueError(f"it must be a whole number of {least} or more, or all")
        return text if text == "all" else int(text)

    return BeforeValidator(read)


Way = Annotated[int | Literal["all"], count_or_all(2)]
_USUAL_WAY, _FEWEST_EPISODES = 5, 30


class Task(Settings):
    """What is scored. Two scores compare only if their tasks are the same."""

    way: Way = 5  # classes in an episode; `all` is every class with `shot + queries` images
    shot: int = Field(1, ge=1)  # examples of each class
    queries: int = Field(15, ge=1)  # queries of each class
    val_episodes: int = Field(600, ge=2)  # validation episodes, the same for every trial
    eval_seed: int = Field(0, ge=0, le=MAX_SEED)  # the seed of those episodes

    @property
    def usual_way(self) -> int:
        """The way, or the usual one if it is `all`, for use where there is no split to count."""
        return _USUAL_WAY if self.way == "all" else self.way

    def fewer_for(self, shape: EpisodeShape, episodes: int) -> int:
        """Cut the episodes if the way is `all`, since each is then worth several and costs more."""
        return episodes_worth(episodes, shape) if self.way == "all" else episodes

    def shape(self, pack: Pack, split: Split) -> EpisodeShape:
        return episode_shape(self.way, self.shot, self.queries, pack, split)


def episodes_worth(episodes: int, shape: EpisodeShape) -> int:
    """Count the episodes that draw each class as often as `episodes` of the usual way would."""
    return min(episodes, max(_FEWEST_EPISODES, episodes * _USUAL_WAY // shape.way))


def episode_shape(way: Way, shot: int, queries: int, pack: Pack, split: Split) -> EpisodeShape:
    """Make an episode's shape. A way of `all` is every class that episodes can have.

    It is at least half of the classes, so that a split in which fewer are large enough is refused.
    """
    if way == "all":
        least = max(2, math.ceil(len(pack.manifest.splits[split].counts) / 2))
        way = max(least, int(drawable(pack, split, EpisodeShape(least, shot, queries)).drawn.sum()))
    return EpisodeShape(way, shot, queries)


class ViewSettings(Settings):
    """How every phase sees its images in training, and how a score sees them."""

    # `flip` shifts and mirrors. `affine` also rotates (15°), shears (8°) and zooms (15%). `strong`
    # crops 8 to 100% of the area, mirrors, and varies brightness, contrast and saturation by 40%.
    # `medium` does the same with crops of 40% or more. Those two need a long run.
    augment: AugmentationName = "flip"
    eval_view: View = "crop"  # score the stored image's centre (`crop`), or all of it (`resize`)

    @property
    def is_storable(self) -> bool:
        """Whether stored activations can stand for the augmentation, as a mirror image's can."""
        return self.augment in ("none", "flip")


def _pinned_model(text: str) -> str:
    """Add a model's digest to its folder, so that a changed model is a changed setting."""
    if text.lower() in ("", "none"):
        return "none"
    if re.search(rf"@[0-9a-f]{{{_DIGEST_DIGITS}}}$", text):
        return text
    folder = Path(text).expanduser().resolve()
    if not (folder / CARD).is_file():
        raise ValueError("it must be a model's folder, such as `train` or `export` writes")
    return f"{folder}@{read_card(folder).digest[:_DIGEST_DIGITS]}"


class StartSettings(Settings):
    # The folder of a trained model, whose encoder's weights training starts from.
    encoder_from: Annotated[str, AfterValidator(_pinned_model)] = "none"


class Runtime(Settings):
    """How training is run on a device. A trial or a sweep may resume with other values."""

    # The encoder's precision in training. `auto` is bf16 on a GPU that has it.
    precision: Literal["auto", "float32", "bf16"] = "auto"
    # On a GPU, replay each step as a CUDA graph. A head must then not read values, as `.item()`
    # does.
    cuda_graph: bool = False
    compile_encoder: bool = False  # on a GPU, train the encoder through `torch.compile`
    fused_neighbours: bool = False  # on a GPU, find up to five neighbours in one Triton kernel


def overridden(settings: Mapping[str, T], overrides: Mapping[str, T]) -> dict[str, T]:
    """Apply overrides. A budget in episodes replaces one in images, and the other way round."""
    replaced = {"images"} if "episodes" in overrides else set()
    if str(overrides.get("images", 0)).strip() != "0":
        replaced.add("episodes")
    return {key: value for key, value in settings.items() if key not in replaced} | dict(overrides)


def require_scorable(episodes: int, shape: EpisodeShape, setting: str) -> None:
    """Refuse more episodes than one score can hold, and name the `setting` to lower."""
    most = min(MAX_SCORED_EPISODES, MAX_SCORED_IMAGES // shape.images)
    if episodes > most:
        raise InputError(
            f"A score takes at most {most:,} episodes of this way, shot and queries, and not "
            f"{episodes:,}. Lower {setting}."
        )
