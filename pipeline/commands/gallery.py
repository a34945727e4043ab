"""The commands that build and change a gallery. `fewsweep.Gallery` has them as methods."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

from ...models.checkpoint import Card, Model, load_model, read_card
from ...models.devices import choose_device
from ...models.errors import InputError, listing
from ...models.registry import stored_method
from ..data.prediction_inputs import SupportSet
from ..data.progress import ProgressCallback
from ..data.transfer import open_pack
from ..deployment import editing
from ..deployment.calibration import why_not_calibrated_on, with_calibration
from ..deployment.gallery import MODEL, GalleryReader, is_gallery, read_manifest
from ..deployment.photographs import photographs
from ..environment import is_dedicated_process
from ..model_lookup import model_folder, pack_of
from ..reporting.progress import progress_bars
from ..reporting.tables import printable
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
    def of(cls, folder: Path, change: editing.Change) -> Self:
        counts = change.manifest.counts
        sizes = " to ".join(map(str, sorted({min(counts.values()), max(counts.values())})))
        line = (
            f"Gallery {folder}: {len(counts):,} classes and {sum(counts.values()):,} examples, "
            f"{sizes} in a class."
        )
        line += f" Encoded {change.encoded:,}." if change.encoded else ""
        if change.new_classes:
            line += f" New: {listing(map(printable, change.new_classes))}."
        return cls(gallery=str(folder), counts=counts, encoded=change.encoded, _text=[line])

    def __fspath__(self) -> str:
        return self.gallery

    def _rows(self) -> list[dict[str, Any]]:
        return [{"class": name, "examples": count} for name, count in self.counts.items()]


@public
def gallery_build(
    model: opt.Model,
    examples: opt.Examples,
    gallery: opt.Gallery,
    *,
    pack: opt.CalibrationPack = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
    **layout: Unpack[opt.Layout],
) -> GalleryResult:
    """Build a gallery from a model and examples.

    A gallery that exists keeps its examples, and switches to this model.
    """
    folder, work_dir = local_path(Path(gallery)), Workspace.at(workspace)
    options = label_options(layout)
    with (
        progress_bars() as progress,
        model_folder(work_dir, os.fspath(model)) as source,
        photographs(examples, read_card(source), options, progress, is_gallery(folder)) as given,
    ):
        loaded = load_model(source, choose_device(device))
        _require_any_way(loaded.card)
        loaded = _calibrated(_as_calibrated_in(folder, loaded), pack, work_dir, progress)
        if is_dedicated_process():  # in Python, opening the gallery says it
            warn_of_model(loaded.card)
        return GalleryResult.of(folder, editing.build(folder, source, loaded, given, progress))


@public
def gallery_add(
    gallery: opt.Gallery,
    examples: opt.Examples,
    *,
    device: opt.Device = None,
    workspace: opt.UnusedWorkspace = None,
    **layout: Unpack[opt.Layout],
) -> GalleryResult:
    """Add classes to a gallery, or examples to its classes."""
    return add(GalleryReader(local_path(Path(gallery)), choose_device(device)), examples, layout)


def add(reader: GalleryReader, examples: SupportSet, layout: opt.Layout) -> GalleryResult:
    options = label_options(layout)
    card = reader.model(read_manifest(reader.folder)).card
    with (
        progress_bars() as progress,
        photographs(examples, card, options, progress, one_will_do=True) as given,
    ):
        change = editing.add(reader, given, progress)
    if not change.encoded:
        log.warning("The gallery has all of these already.")
    return GalleryResult.of(reader.folder, change)


@public
def gallery_remove(
    gallery: opt.Gallery, *classes: opt.Classes, workspace: opt.UnusedWorkspace = None
) -> GalleryResult:
    """Remove classes from a gallery, with their examples."""
    folder = local_path(Path(gallery))
    return GalleryResult.of(folder, editing.remove(folder, as_texts(classes)))


def warn_of_model(card: Card, *, judges: bool = True) -> None:
    """Note a model's limits. `judges` says whether its `known` will be shown."""
    if card.preprocessing.crop:
        log.warning(
            "The model was made on images cut to their bounding boxes. Cut yours likewise. The "
            "`gallery` commands do that for you where a source has boxes."
        )
    if judges and not card.calibration:
        log.warning(
            "The model has no calibration, so it calls every photograph known. To fit one, give "
            "`gallery build` the model's pack with --pack."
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
