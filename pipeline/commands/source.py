"""The options of `pack`, which `run` and `inspect` take too."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...models.errors import InputError
from ..data.archives import unpacked, without_suffix
from ..data.plan import PackOptions, Plan, plan_pack
from ..data.progress import ProgressCallback
from ..data.sources.options import LabelOptions
from ..workspace import plain_name
from .arguments import Location, as_texts, location_text

Labels = Location | Sequence[Location]


@dataclass(frozen=True, kw_only=True)
class SourceRequest:
    images: Path
    size: int
    splits: Location | None
    crop: bool
    seed: int
    skip_bad: bool
    labels: Labels | None
    label_column: str | None
    depth: int | None
    fixes: Location | None

    @property
    def name(self) -> str:
        return plain_name(without_suffix(self.images.resolve().name))

    def options(self, with_labels: bool = True) -> list[str]:
        """As on the command line, without those at their defaults."""
        words = option_words(
            {"size": self.size, "splits": self.splits, "crop": self.crop, "seed": self.seed or None}
            | {"skip_bad": self.skip_bad, "fixes": self.fixes}
        )
        chosen = {"labels": self.labels, "label_column": self.label_column, "depth": self.depth}
        return words + option_words(chosen) * with_labels

    @contextmanager
    def planned(self, command: Sequence[str], progress: ProgressCallback) -> Iterator[Plan]:
        """An archive stays unpacked until the block ends. `command` is the user's, for messages."""
        with unpacked(self.images, progress) as root:
            called = self.images.parent if self.images.suffix.lower() == ".parquet" else self.images
            files = (self._label_file(each, called, root) for each in as_texts([self.labels or []]))
            again = ("fewsweep", *command, *self.options(with_labels=False))
            labels = LabelOptions(tuple(files), self.label_column, self.depth, again, called)
            fixes = Path(self.fixes).expanduser() if self.fixes else None
            given = (self.size, location_text(self.splits), self.crop, self.seed, self.skip_bad)
            yield plan_pack(root, PackOptions(*given, labels, fixes), progress)

    def _label_file(self, given: str, called: Path, root: Path) -> Path:
        """From the current folder or from the images', and perhaps inside an archive."""
        path = Path(given).expanduser()
        whole, images = path.parent.resolve() / path.name, called.resolve()
        inside = [root / whole.relative_to(images)] if whole.is_relative_to(images) else []
        for place in filter(Path.is_file, [*inside, path, root / path]):
            return place
        raise InputError(f"--labels {given} is not a file, here or in {self.images}.")


def option_words(options: Mapping[str, object]) -> list[str]:
    """Keywords as the command line spells them."""
    words: list[str] = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        for each in value if isinstance(value, list | tuple) else [value]:
            text = os.fspath(each) if isinstance(each, os.PathLike) else str(each)
            words += (
                [flag] if each is True else [] if each is None or each is False else [flag, text]
            )
    return words
