"""The commands that build and change a gallery. `fewsweep.Gallery` has them as methods."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, Unpack

from ...models.calibration import GalleryFit
from ...models.checkpoint import Card, Model, load_model, read_card
from ...models.devices import choose_device
from ...models.errors import InputError, listing
from ...models.pretrained.names import PRETRAINED_SIZE, pretrained_name
from ...models.registry import stored_method
from ..data.prediction_inputs import SupportSet
from ..data.progress import ProgressCallback
from ..data.reviewed import is_reviewed
from ..data.sources.folders import all_files
from ..data.transfer import open_pack
from ..deployment import editing
from ..deployment.calibration import why_not_calibrated_on, with_calibration
from ..deployment.class_files import Photographs, Row
from ..deployment.encoder_model import plain_model
from ..deployment.gallery import MODEL, GalleryReader, is_gallery, read_manifest
from ..deployment.photographs import Use, photographs
from ..deployment.thresholds import FEWEST_PHOTOGRAPHS
from ..environment import is_dedicated_process
from ..model_lookup import model_folder, pack_of
from ..reporting.progress import progress_bars
from ..reporting.tables import printable
from ..training.training_record import training_record
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import as_texts, public
from .pack import label_options
from .result import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class GalleryResult(Result):
    """It can be given wherever a gallery's folder is asked for."""

    gallery: str  # the folder
    counts: dict[str, int]  # each class's number of examples
    encoded: int  # the images that this call encoded

    @classmethod
    def of(cls, folder: Path, change: editing.Change, *lines: str, **more: int) -> Self:
        counts, before = change.manifest.counts, (change.before or change.manifest).counts
        sizes = " to ".join(map(str, sorted({min(counts.values()), max(counts.values())})))
        said = [
            f"Gallery {folder}: {len(counts):,} classes and {sum(counts.values()):,} examples, "
            f"{sizes} in a class."
        ]
        said += [f"Encoded {change.encoded:,}."] if change.encoded else []
        files = {"Moved": change.moved, "Removed": change.removed}
        said += [f"{what} {len(own):,}: {listing(own, 3)}." for what, own in files.items() if own]
        classes = {"New": counts.keys() - before.keys(), "Gone": before.keys() - counts.keys()}
        said += [f"{what}: {listing(sorted(own))}." for what, own in classes.items() if own]
        text = [printable(line) for line in (" ".join(said), *lines)]
        return cls(gallery=str(folder), counts=counts, encoded=change.encoded, _text=text, **more)

    def __fspath__(self) -> str:
        return self.gallery

    def _rows(self) -> list[dict[str, Any]]:
        return [{"class": name, "examples": count} for name, count in self.counts.items()]


@dataclass(frozen=True, kw_only=True, repr=False)
class SyncResult(GalleryResult):
    removed: int  # the examples that are no longer in the gallery
    moved: int  # the examples that are now in another class


@dataclass(frozen=True, kw_only=True, repr=False)
class CalibrateResult(GalleryResult):
    photographs: int  # that the threshold and the probabilities were fitted on


@public
def gallery_build(
    model: opt.ModelOrEncoder,
    examples: opt.Examples,
    gallery: opt.Gallery,
    *,
    pack: opt.CalibrationPack = None,
    size: opt.EncoderSize = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
    **layout: Unpack[opt.Layout],
) -> GalleryResult:
    """Build a gallery from examples, and a model or a pretrained encoder.

    A gallery that exists keeps its examples, and switches to this model.
    """
    folder, work_dir = local_path(Path(gallery)), Workspace.at(workspace)
    options, reference = label_options(layout), os.fspath(model)
    encoder = pretrained_name(reference)
    if encoder and pack is not None:
        raise InputError("An encoder is calibrated on the examples themselves. Leave --pack out.")
    if size and not encoder:
        raise InputError("A trained model has a size of its own. Leave --size out.")
    with progress_bars() as progress, ExitStack() as stack:
        enter = stack.enter_context
        source = (
            Path(enter(TemporaryDirectory()))
            if encoder
            else enter(model_folder(work_dir, reference))
        )
        crop = not encoder and read_card(source).preprocessing.crop
        use: Use = "more" if is_gallery(folder) else "whole"
        given = enter(photographs(examples, crop, options, progress, use))
        if encoder:
            loaded = plain_model(encoder, size or PRETRAINED_SIZE, choose_device(device), source)
        else:
            loaded = load_model(source, choose_device(device))
            _require_any_way(loaded.card)
            loaded = _calibrated(_as_calibrated_in(folder, loaded), pack, work_dir, progress)
        if is_dedicated_process():  # in Python, opening the gallery says it
            warn_of_model(loaded.card)
        change = editing.build(folder, source, loaded, given, progress)
    is_rough = bool(encoder) or not loaded.card.calibration
    return GalleryResult.of(folder, change, describe_threshold(change.manifest.fit, is_rough))


@public
def gallery_add(
    gallery: opt.Gallery,
    examples: opt.MoreExamples,
    *,
    device: opt.Device = None,
    workspace: opt.UnusedWorkspace = None,
    **layout: Unpack[opt.Layout],
) -> GalleryResult:
    """Add classes to a gallery, or examples to its classes."""
    return add(reader_of(gallery, device), examples, layout)


def add(reader: GalleryReader, examples: SupportSet, layout: opt.Layout) -> GalleryResult:
    with listed(reader, examples, layout, "more") as (given, progress):
        is_correction = not isinstance(examples, Mapping) and is_reviewed(
            Path(examples).expanduser()
        )
        change = editing.add(reader, given, is_correction, progress)
    if not change.encoded:
        log.warning("The gallery has all of these already.")
    return GalleryResult.of(reader.folder, change, *_if_outgrown(reader, change))


@public
def gallery_sync(
    gallery: opt.Gallery,
    examples: opt.Examples,
    *,
    force: opt.ForceSync = False,
    device: opt.Device = None,
    workspace: opt.UnusedWorkspace = None,
    **layout: Unpack[opt.Layout],
) -> SyncResult:
    """Make a gallery hold exactly these examples. Only new files are encoded."""
    return sync(reader_of(gallery, device), examples, force, layout)


def sync(
    reader: GalleryReader, examples: SupportSet, force: bool, layout: opt.Layout
) -> SyncResult:
    def check(lost: list[Row], total: int) -> None:
        names = {part for row in lost for part in Path(row.name).parts}
        root = None if isinstance(examples, Mapping) else Path(examples).expanduser()
        gaps = list(_gaps(root, names)) if root and root.is_dir() else []
        if not force and (gaps or 2 * len(lost) > total):
            cause = f", and there is nothing in {listing(map(str, gaps), 3)}" if gaps else ""
            raise InputError(
                f"This would remove {len(lost):,} of the gallery's {total:,} examples{cause}. "
                "Nothing was changed. Check that this is the right folder, and that its disks are "
                "mounted. If those examples are meant to go, add --force."
            )

    with listed(reader, examples, layout, "whole") as (given, progress):
        change = editing.sync(reader, given, check, progress)
    same = ["Nothing has changed."] if change.manifest == change.before else []
    counts = {"removed": len(change.removed), "moved": len(change.moved)}
    return SyncResult.of(reader.folder, change, *same, *_if_outgrown(reader, change), **counts)


def _if_outgrown(reader: GalleryReader, change: editing.Change) -> list[str]:
    record = training_record(reader.model(change.manifest).card)
    if record.history or sum(change.manifest.counts.values()) < 3 * record.train_count:
        return []
    return [
        f"The encoder was fitted on only {record.train_count:,} examples. For better accuracy, run "
        "`gallery build` again."
    ]


def _gaps(folder: Path, names: set[str]) -> Iterator[Path]:
    """Yield the empty folders and broken links of these names, which an unmounted disk leaves."""
    for path in sorted(path for path in folder.iterdir() if path.name in names):
        if not path.exists() or (path.is_dir() and not any(all_files(path, set()))):
            yield path
        elif path.is_dir():
            yield from _gaps(path, names)


@public
def gallery_remove(
    gallery: opt.Gallery,
    *classes: opt.Removed,
    device: opt.Device = None,
    workspace: opt.UnusedWorkspace = None,
) -> GalleryResult:
    """Remove classes from a gallery, or single examples."""
    return remove(reader_of(gallery, device), classes)


def remove(reader: GalleryReader, names: Sequence[opt.Locations]) -> GalleryResult:
    with progress_bars() as progress:
        return GalleryResult.of(reader.folder, editing.remove(reader, as_texts(names), progress))


@public
def gallery_calibrate(
    gallery: opt.Gallery,
    examples: opt.FieldPhotographs,
    *,
    device: opt.Device = None,
    workspace: opt.UnusedWorkspace = None,
    **layout: Unpack[opt.Layout],
) -> CalibrateResult:
    """Fit a gallery's threshold and probabilities on labelled photographs from the field."""
    return calibrate(reader_of(gallery, device), examples, layout)


def calibrate(reader: GalleryReader, examples: SupportSet, layout: opt.Layout) -> CalibrateResult:
    with listed(reader, examples, layout, "test") as (given, progress):
        change = editing.calibrate(reader, given, progress)
    fit = change.manifest.fit
    assert fit
    said = describe_threshold(fit, is_rough=False)
    return CalibrateResult.of(reader.folder, change, said, photographs=fit.photographs)


def reader_of(gallery: opt.Location, device: str | None) -> GalleryReader:
    return GalleryReader(local_path(Path(gallery)), choose_device(device))


@contextmanager
def listed(
    reader: GalleryReader, examples: SupportSet, layout: opt.Layout, use: Use
) -> Iterator[tuple[Photographs, ProgressCallback]]:
    crop = reader.model(read_manifest(reader.folder)).card.preprocessing.crop
    with (
        progress_bars() as progress,
        photographs(examples, crop, label_options(layout), progress, use) as given,
    ):
        yield given, progress


def describe_threshold(fit: GalleryFit | None, is_rough: bool) -> str:
    """Say what a gallery's threshold for "unknown" comes from, and what it holds for."""
    if fit and fit.is_from_field:
        return (
            'Its threshold for "unknown" and its probabilities are fitted on '
            f"{fit.photographs:,} photographs from the field."
        )
    if fit:
        source = f"is fitted on {fit.photographs:,} examples, and holds for photographs like them"
    else:
        source = "is a rough guess" if is_rough else "is the model's own"
        source += (
            f". To fit one, it needs {FEWEST_PHOTOGRAPHS} examples that the model did not train "
            "on, in classes with two or more separate photographs or visits"
        )
    return f'Its threshold for "unknown" {source}. `gallery calibrate` fits it on new photographs.'


def warn_of_model(card: Card) -> None:
    if card.preprocessing.crop:
        log.warning(
            "The model was made on images cut to their bounding boxes. Cut yours likewise. The "
            "`gallery` commands do that for you where a source has boxes."
        )


def _require_any_way(card: Card) -> None:
    method = stored_method(card.method, card.code).from_stored(card.settings)
    try:
        method.require_way(2)
        method.require_way(3)
    except InputError:
        raise InputError(
            f"A {card.method} scores a fixed number of classes, and a gallery's can change. Use "
            "`predict --support`, or a model of another method."
        ) from None


def _as_calibrated_in(folder: Path, model: Model) -> Model:
    """Give a model the calibration that it has in a gallery, which may be from another pack."""
    if is_gallery(folder) and (manifest := read_manifest(folder)).model_digest == model.card.digest:
        with suppress(InputError):  # a damaged copy is about to be replaced
            if calibration := read_card(folder / MODEL / manifest.model).calibration:
                return replace(
                    model, card=model.card.model_copy(update={"calibration": calibration})
                )
    return model


def _calibrated(
    model: Model, pack: opt.Location | None, workspace: Workspace, progress: ProgressCallback
) -> Model:
    """Calibrate a model on `pack` or, if it has no calibration, on its sweep's pack."""
    if pack is not None:
        data = open_pack(os.fspath(pack), workspace.cache)
        return with_calibration(model, data, workspace.cache, progress)
    found = None if model.card.calibration else pack_of(workspace, model.card)
    if found is None or why_not_calibrated_on(model, found):
        return model
    return with_calibration(model, found, workspace.cache, progress)
