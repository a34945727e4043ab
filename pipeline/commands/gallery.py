"""`gallery build`, `add` and `remove`. `fewsweep.Gallery` has them as methods."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import SkipValidation

from ...models.checkpoint import Card, Model, load_model, read_card
from ...models.devices import best_device
from ...models.errors import InputError, listing
from ...models.gallery import MODEL, GalleryReader, is_gallery, read_manifest
from ...models.registry import stored_method
from ..data.prediction_inputs import SupportSet
from ..data.progress import ProgressCallback
from ..data.transfer import open_pack
from ..gallery import editing
from ..gallery.sources import photographs
from ..model_lookup import model_folder, pack_of
from ..reporting.progress import progress_bars
from ..reporting.tables import printable
from ..training.gallery_calibration import why_not_calibrated_on, with_calibration
from ..workspace import Workspace, local_path
from .arguments import Location, public
from .result import Result
from .source import Layout, label_options, option_words, path_text

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class GalleryResult(Result):
    """It can be given wherever a gallery's folder is asked for."""

    gallery: str  # the folder
    counts: dict[str, int]
    encoded: int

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
def build(
    model: Location,
    examples: SkipValidation[SupportSet],
    gallery: Location,
    pack: Location | None,
    workspace: Location | None,
    layout: Layout,
    warn: bool = True,
) -> GalleryResult:
    """Without `warn`, the notes on its model are left to whatever opens it next."""
    folder, work_dir = local_path(Path(gallery)), Workspace.at(workspace)
    given_too = option_words({"pack": pack, "workspace": workspace})
    command = ["gallery", "build", os.fspath(model), path_text(examples), os.fspath(gallery)]
    options = label_options([*command, *given_too], *layout)
    with (
        progress_bars() as progress,
        photographs(examples, options, progress, one_will_do=is_gallery(folder)) as given,
        model_folder(work_dir, os.fspath(model)) as source,
    ):
        loaded = load_model(source, best_device())
        _require_any_way(loaded.card)
        loaded = _calibrated(_as_calibrated_in(folder, loaded), pack, work_dir, progress)
        if warn:
            warn_of_model(loaded.card)
        return GalleryResult.of(folder, editing.build(folder, source, loaded, given, progress))


@public
def add(
    reader: GalleryReader, examples: SkipValidation[SupportSet], layout: Layout
) -> GalleryResult:
    options = label_options(["gallery", "add", str(reader.folder), path_text(examples)], *layout)
    with (
        progress_bars() as progress,
        photographs(examples, options, progress, one_will_do=True) as given,
    ):
        change = editing.add(reader, given, progress)
    if not change.encoded:
        log.warning("The gallery has all of these already.")
    return GalleryResult.of(reader.folder, change)


@public
def remove(gallery: Location, classes: Iterable[str]) -> GalleryResult:
    folder = local_path(Path(gallery))
    return GalleryResult.of(folder, editing.remove(folder, classes))


def warn_of_model(card: Card, *, judges: bool = True) -> None:
    """`judges` is whether anyone will read what it says of known and unknown."""
    if card.preprocessing.crop:
        log.warning("The model was made on images cut to their bounding boxes. Cut yours likewise.")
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
    """A gallery that has this model keeps its calibration, which may be from another pack."""
    if is_gallery(folder) and (manifest := read_manifest(folder)).model_digest == model.card.digest:
        with suppress(InputError):  # a damaged copy is about to be replaced
            if calibration := read_card(folder / MODEL / manifest.model).calibration:
                return replace(
                    model, card=model.card.model_copy(update={"calibration": calibration})
                )
    return model


def _calibrated(
    model: Model, pack: Location | None, workspace: Workspace, progress: ProgressCallback
) -> Model:
    """A trial's model, or one of an earlier release, is calibrated on its sweep's pack."""
    if pack is not None:
        data = open_pack(os.fspath(pack), workspace.cache)
        return with_calibration(model, data, workspace.cache, progress)
    found = None if model.card.calibration else pack_of(workspace, model.card)
    if found is None or why_not_calibrated_on(model, found):
        return model
    return with_calibration(model, found, workspace.cache, progress)
