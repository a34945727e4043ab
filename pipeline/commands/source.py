"""The options of `pack`, which `run` and `inspect` take too."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..data.archives import unpacked, without_suffix
from ..data.plan import PackOptions, Plan, plan_pack
from ..data.progress import ProgressCallback
from ..data.sources.base import LabelOptions
from ..workspace import plain_name
from .arguments import Location, as_texts, location_text

Labels = Location | Sequence[Location]
# --labels, --label-column, --depth and --exclude
Layout = tuple[Labels | None, str | None, int | None, Labels | None]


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
    exclude: Labels | None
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
        return words + option_words(chosen | {"exclude": self.exclude}) if with_labels else words

    @contextmanager
    def planned(self, command: Sequence[str], progress: ProgressCallback) -> Iterator[Plan]:
        """An archive stays unpacked until the block ends. `command` is the user's, for messages."""
        with unpacked(self.images, progress) as root:
            called = self.images.parent if self.images.suffix.lower() == ".parquet" else self.images
            again = (*command, *self.options(with_labels=False))
            labels = label_options(again, self.labels, self.label_column, self.depth, self.exclude)
            labels = replace(labels, images=called)
            fixes = Path(self.fixes).expanduser() if self.fixes else None
            given = (self.size, location_text(self.splits), self.crop, self.seed, self.skip_bad)
            yield plan_pack(root, PackOptions(*given, labels, fixes), progress)


def label_options(
    command: Sequence[str],
    labels: Labels | None,
    column: str | None,
    depth: int | None,
    exclude: Labels | None,
) -> LabelOptions:
    """Gather the options that say where the classes are. `command` is the rest of the user's."""
    files, excluded = (as_texts([given or []]) for given in (labels, exclude))
    return LabelOptions(
        tuple(Path(file).expanduser() for file in files),
        column,
        depth,
        tuple(Path(path).expanduser() for path in excluded),
        ("fewsweep", *command, *option_words({"exclude": excluded})),
    )


def path_text(given: object) -> str:
    """Spell examples for a command line. A dict raises no question, so it needs no spelling."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else ""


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
