"""A pack's manifest: what it holds, and how it was made."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from ...models.errors import InputError
from ...models.files import parse_versioned
from .names import Split
from .storage import Folder, LocalFolder

MANIFEST = "manifest.json"


class Shard(BaseModel):
    file: str = Field(pattern=r"^\w[\w.-]*$")  # a name, so that it stays inside the pack
    sha256: str


class SplitContents(BaseModel):
    """A split's images lie in its shards class after class, in the order of `classes`."""

    classes: list[str]
    counts: list[int]
    shards: list[Shard]


class SplitOrigin(BaseModel, frozen=True):
    description: str
    official: bool  # whether these are a publication's own lists of classes


class Manifest(BaseModel):
    format: Literal["fewsweep-pack"] = "fewsweep-pack"
    version: int = 1
    # Of the packed files' bytes, their classes and splits, and the options.
    digest: str = Field(pattern=r"^\w+$")
    input_digest: str  # the same, before unreadable files were skipped
    size: int
    stored_size: int
    crop: bool
    layout: str
    split_origin: SplitOrigin
    splits: dict[Split, SplitContents]
    episode_shards: list[Shard]
    left_out: dict[str, str]  # source path to the reason

    @property
    def images(self) -> int:
        return sum(sum(split.counts) for split in self.splits.values())

    @property
    def classes(self) -> int:
        return sum(len(split.classes) for split in self.splits.values())

    @property
    def shards(self) -> list[Shard]:
        images = [shard for split in self.splits.values() for shard in split.shards]
        return images + self.episode_shards


def read_manifest(folder: Path | Folder) -> Manifest:
    folder = LocalFolder(folder) if isinstance(folder, Path) else folder
    with suppress(NotADirectoryError):
        if (text := folder.read(MANIFEST)) is not None:
            return parse_versioned(Manifest, text, folder / MANIFEST)
    raise InputError(
        f"{folder} is not a pack: it has no {MANIFEST}. Make one with `fewsweep pack`."
    )
