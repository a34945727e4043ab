"""A gallery that stays loaded."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import SkipValidation

from ...models.calibration import KEEP_KNOWN
from ...models.gallery import GalleryReader
from ..commands import gallery as commands
from ..commands import gallery_check
from ..commands.arguments import Location, Share, as_texts, public
from ..commands.source import Labels, label_options, path_text
from ..data.prediction_inputs import SupportSet
from ..gallery.editing import Change
from ..workspace import local_path
from .model import Classifier


class Gallery(Classifier):
    """A model with its classes' examples, kept in a folder. `build` and `open` make one.

    It can be given wherever a gallery's folder is asked for. It sees what another process has
    changed only when it makes a change itself, or is opened again.
    """

    def __init__(self, gallery: Location) -> None:
        folder = local_path(Path(gallery))
        self.gallery = str(folder)
        self.encoded = 0  # images, by its latest `build`, `add` or `remove`
        self._reader, self._changing = GalleryReader(folder), threading.Lock()
        self._read()
        commands.warn_of_model(self._labeller.model.card)

    @classmethod
    @public
    def open(cls, gallery: Location) -> Self:
        """Load a gallery's folder. It needs no workspace and no network."""
        return cls(gallery)

    @classmethod
    @public
    def build(
        cls,
        model: Location,
        examples: SkipValidation[SupportSet],
        gallery: Location,
        *,
        pack: Location | None = None,
        labels: Labels | None = None,
        label_column: str | None = None,
        depth: int | None = None,
        exclude: Labels | None = None,
        workspace: Location | None = None,
    ) -> Self:
        """Encode some examples into a gallery. One that is there already keeps its own too.

        Args:
            model: A model folder, or a URI such as "models:/birds@champion".
            examples: Any layout that `pack` reads, a gallery, or a dict from each class's name to
                its image or images.
            gallery: The folder to write.
            pack: Calibrate the model on this pack's validation classes, in place of its own.
            labels, label_column, depth, exclude: Where the classes are, as in `pack`.
            workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
        """
        layout = (labels, label_column, depth, exclude)
        result = commands.build(model, examples, gallery, pack, workspace, layout, warn=False)
        built = cls.open(result)
        built.encoded = result.encoded
        return built

    @property
    def counts(self) -> dict[str, int]:
        """Each class's number of examples."""
        return self._loaded.manifest.counts

    @public
    def add(
        self,
        examples: SkipValidation[SupportSet],
        *,
        labels: Labels | None = None,
        label_column: str | None = None,
        depth: int | None = None,
        exclude: Labels | None = None,
    ) -> commands.GalleryResult:
        """Add classes or examples, given as to `build`. Only new files are encoded."""
        with self._changing:
            layout = (labels, label_column, depth, exclude)
            return self._changed(commands.add(self._reader, examples, layout))

    @public
    def remove(self, *classes: str | Sequence[str]) -> commands.GalleryResult:
        """Remove classes, with their examples."""
        with self._changing:
            return self._changed(commands.remove(self._reader.folder, as_texts(classes)))

    @public
    def check(
        self,
        queries: SkipValidation[SupportSet | None] = None,
        *,
        keep_known: Share = KEEP_KNOWN,
        labels: Labels | None = None,
        label_column: str | None = None,
        depth: int | None = None,
        exclude: Labels | None = None,
    ) -> gallery_check.CheckResult:
        """Score the gallery on its own examples, each left out in turn.

        Args:
            queries: Labelled photographs to score in their place, given as to `build`. Those of
                other classes count as strangers.
            keep_known: As in `predict`.
            labels, label_column, depth, exclude: Where the queries' classes are, as in `pack`.
        """
        command = ["gallery", "check", self.gallery, "--queries", path_text(queries)]
        command += ["--keep-known", str(keep_known)] if keep_known != KEEP_KNOWN else []
        options = label_options(command, labels, label_column, depth, exclude)
        return gallery_check.check(self._loaded, queries, keep_known, options)

    def __fspath__(self) -> str:
        return self.gallery

    def __repr__(self) -> str:
        return repr(commands.GalleryResult.of(self._reader.folder, Change(self._loaded.manifest)))

    def _changed(self, result: commands.GalleryResult) -> commands.GalleryResult:
        self._read()
        self.encoded = result.encoded
        return result

    def _read(self) -> None:
        self._loaded = self._reader.read()
        self._labeller = self._loaded.labeller
