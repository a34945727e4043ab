"""A pack's manifest: what it holds, and how it was made."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ...models.errors import InputError
from ...models.files import parse_versioned
from .names import Split

MANIFEST = "manifest.json"


class Shard(BaseModel):
    file: str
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
    digest: str  # of the packed files' bytes, their classes and splits, and the options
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


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(
            f"{folder} is not a pack: it has no {MANIFEST}. Make one with `fewsweep pack`."
        )
    return parse_versioned(Manifest, path.read_bytes(), path)
