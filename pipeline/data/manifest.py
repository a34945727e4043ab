"""A pack's manifest: what it holds, and how it was made."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from ...models.errors import InputError
from ...models.files import parse_versioned
from ...models.migrations import PACK_STEPS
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
    # Each image's group, or None if the pack has no groups. Images of different classes share a
    # number if they are of one named group, half or visit. One with no known group has its own.
    groups: list[int] | None = None
    unplaced: list[int] = []  # the places of the classes whose visits are mostly not known


class SplitOrigin(BaseModel, frozen=True):
    description: str
    official: bool  # whether these are a publication's own lists of classes

    @property
    def is_named(self) -> bool:
        """Whether it is one of the papers' named splits, by their lists or by their counts."""
        return self.official or ", unofficial: the paper's counts" in self.description


class Audit(BaseModel):
    """The faults that were found. Each list of paths is one set of copies."""

    images_needed: int  # the images that a class needs for the default episodes
    small_classes: dict[Split, dict[str, int]]  # each split's classes that have fewer
    copies_within_a_class: list[list[str]]
    copies_across_classes: list[list[str]]  # sets of copies in several classes of one split
    copies_across_splits: list[list[str]]
    unreadable: dict[str, str]  # each file that could not be read, with the reason
    other_files: dict[str, int]  # files that are not images, counted by extension


class Manifest(BaseModel):
    format: Literal["fewsweep-pack"] = "fewsweep-pack"
    version: int = 2
    written_by: str = ""  # the version of fewsweep, which 0.1.0 did not record
    # Of the packed files' bytes, how they were read, their classes and splits, and the options.
    digest: str = Field(pattern=r"^\w+$")
    input_digest: str  # of all that went into packing, with the files that were then left out
    listing_digest: str
    size: int
    stored_size: int
    crop: bool
    layout: str
    split_origin: SplitOrigin
    splits: dict[Split, SplitContents]
    episode_shards: list[Shard]
    left_out: dict[str, str]  # source path to the reason
    audit: Audit
    # What the groups came from, as phrases such as "the column 'site'", "EXIF" and "near-copies".
    group_sources: list[str] = []
    # Whether most images have a named group or a time. If not, the groups still must not be parted
    # in an episode, but they are only a few bursts or near-copies: no score is one across visits.
    knows_visits: bool = False

    @property
    def groups(self) -> int | None:
        """The number of groups, or None if the pack has none."""
        return len({n for split in self.splits.values() for n in split.groups or ()}) or None

    @property
    def grouping(self) -> str | None:
        """A checksum of which images share a group, since `digest` does not cover that."""
        ranks: dict[int, int] = {}  # so that the groups' own numbers do not matter
        every = (number for split in self.splits.values() for number in split.groups or ())
        groups = [ranks.setdefault(number, len(ranks)) for number in every]
        checksum = hashlib.sha256(f"{groups} {self.knows_visits}".encode())
        return checksum.hexdigest()[:12] if groups else None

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
            return parse_versioned(Manifest, text, folder / MANIFEST, PACK_STEPS)
    raise InputError(
        f"{folder} is not a pack: it has no {MANIFEST}. Make one with `fewsweep pack`."
    )
