"""A gallery that stays loaded."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from ...models.calibration import KEEP_KNOWN
from ...models.devices import choose_device
from ..commands import gallery as commands
from ..commands import options as opt
from ..commands.arguments import public
from ..commands.gallery_check import CheckResult, check
from ..deployment.editing import Change
from ..deployment.gallery import GalleryReader
from ..workspace import local_path
from .model import Classifier

if TYPE_CHECKING:
    from ..commands.export import ExportResult
Changed = TypeVar("Changed", bound=commands.GalleryResult)


class Gallery(Classifier):
    """A model with its classes' examples, kept in a folder. `build` and `open` make one.

    It can be given wherever a gallery's folder is asked for. It sees what another process has
    changed only when it makes a change itself, or is opened again.
    """

    def __init__(self, gallery: opt.Location, device: str | None = None) -> None:
        folder = local_path(Path(gallery))
        self.gallery = str(folder)
        self.encoded = 0  # images, by its latest change
        self._reader = GalleryReader(folder, choose_device(device))
        self._changing = threading.Lock()
        self._read()
        commands.warn_of_model(self._labeller.model.card)

    @classmethod
    @public
    def open(cls, gallery: opt.Gallery, *, device: opt.Device = None) -> Self:
        """Load a gallery's folder. It needs no workspace and no network."""
        return cls(gallery, device)

    @classmethod
    @public
    def build(
        cls,
        model: opt.ModelOrEncoder,
        examples: opt.Examples,
        gallery: opt.Gallery,
        *,
        pack: opt.CalibrationPack = None,
        size: opt.EncoderSize = None,
        device: opt.Device = None,
        workspace: opt.Workspace = None,
        **layout: Unpack[opt.Layout],
    ) -> Self:
        """Build a gallery from a model or an encoder. One that exists keeps its examples too."""
        result = commands.gallery_build(
            model,
            examples,
            gallery,
            pack=pack,
            size=size,
            device=device,
            workspace=workspace,
            **layout,
        )
        built = cls(result, device)
        built.encoded = result.encoded
        return built

    @property
    def counts(self) -> dict[str, int]:
        """Each class's number of examples."""
        return self._loaded.manifest.counts

    @public
    def add(
        self, examples: opt.MoreExamples, **layout: Unpack[opt.Layout]
    ) -> commands.GalleryResult:
        """Add classes or examples. Only new files are encoded."""
        with self._changing:
            return self._changed(commands.add(self._reader, examples, layout))

    @public
    def sync(
        self, examples: opt.Examples, *, force: opt.ForceSync = False, **layout: Unpack[opt.Layout]
    ) -> commands.SyncResult:
        """Make the gallery hold exactly these examples. Only new files are encoded."""
        with self._changing:
            return self._changed(commands.sync(self._reader, examples, force, layout))

    @public
    def remove(self, *classes: opt.Removed) -> commands.GalleryResult:
        """Remove classes, or single examples."""
        with self._changing:
            return self._changed(commands.remove(self._reader, classes))

    @public
    def calibrate(
        self, examples: opt.FieldPhotographs, **layout: Unpack[opt.Layout]
    ) -> commands.CalibrateResult:
        """Fit the threshold and the probabilities on labelled photographs from the field."""
        with self._changing:
            return self._changed(commands.calibrate(self._reader, examples, layout))

    @public
    def check(
        self,
        queries: opt.LabelledQueries = None,
        *,
        keep_known: opt.KeepKnown = KEEP_KNOWN,
        **layout: Unpack[opt.Layout],
    ) -> CheckResult:
        """Score the gallery on labelled queries, or on its own examples, a group at a time."""
        return check(self._loaded, queries, keep_known or KEEP_KNOWN, layout)

    @public
    def export(
        self,
        folder: opt.Out,
        *,
        format: opt.ExportFormat = "mlflow",
        int8: opt.Int8 = False,
        pictures: opt.Pictures = False,
    ) -> "ExportResult":
        """Write the gallery as a folder that runs without fewsweep, under MLflow or as ONNX."""
        from ..commands.export import export  # late, since it imports MLflow

        return export(self, folder, format=format, int8=int8, pictures=pictures)

    def __fspath__(self) -> str:
        return self.gallery

    def __repr__(self) -> str:
        return repr(commands.GalleryResult.of(self._reader.folder, Change(self._loaded.manifest)))

    def _changed(self, result: Changed) -> Changed:
        self._read()
        self.encoded = result.encoded
        return result

    def _read(self) -> None:
        self._loaded = self._reader.read()
        self._labeller = self._loaded.labeller
