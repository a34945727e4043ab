"""The `gallery` commands. `fewsweep.Gallery` has them as methods."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, Unpack

from rich.console import RenderableType
from rich.text import Text

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import Card, Model, load_model, read_card
from ...models.devices import choose_device
from ...models.errors import InputError, listing
from ...models.registry import stored_method
from ..data.prediction_inputs import SupportSet
from ..data.progress import ProgressCallback
from ..data.transfer import open_pack
from ..deployment import checking, editing
from ..deployment.calibration import why_not_calibrated_on, with_calibration
from ..deployment.gallery import MODEL, GalleryReader, LoadedGallery, is_gallery, read_manifest
from ..deployment.photographs import photographs
from ..environment import is_dedicated_process
from ..model_lookup import model_folder, pack_of
from ..reporting.progress import progress_bars
from ..reporting.tables import marked, pretrained_note, printable, table
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import as_texts, public
from .pack import label_options
from .result import Result

log = logging.getLogger(__name__)


_SHOWN_CLASSES, _SHOWN_PAIRS, _SHOWN_NEEDY = 40, 10, 5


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


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    count: int


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckResult(Result):
    accuracy: float  # top-1 accuracy
    interval: list[float]  # its 95% limits, by Wilson's method
    top5: float  # top-5 accuracy
    queries: int  # how many were scored
    recall: dict[str, float]  # the accuracy on each class that had a query
    confused: list[Confusion]  # the pairs of classes that were confused
    needs: list[str]  # the classes that need another photograph, neediest first
    known_kept: float  # the share of known images that it accepted
    strangers_refused: float | None  # the share of strangers that it refused, if any were given
    seen_images: int  # how many of the files the model has seen in training
    pretrained: str | None
    _counts: dict[str, int]
    _tally: checking.Tally
    _left_one_out: bool

    def describe(self) -> Sequence[RenderableType]:
        how = "examples, each left out in turn" if self._left_one_out else "queries"
        low, high = self.interval
        accuracy = marked(f"{self.accuracy:.1%} ({100 * low:.1f} to {high:.1%})", self.pretrained)
        top5 = f" and top-5 {self.top5:.1%}" if len(self._counts) > checking.TOP else ""
        known = f"{self.known_kept:.1%} of them are accepted as known."
        if self.strangers_refused is not None:
            strangers, refused = self._tally.strangers, self.strangers_refused
            known += f" Of {strangers:,} strangers, {refused:.1%} are refused."
        lines: list[RenderableType] = [
            f"Top-1 {accuracy}{top5}, among {len(self._counts):,} classes, on "
            f"{self.queries:,} {how}.",
            known,
            "",
            *self._recalls(),
        ]
        if self.confused:
            pairs = table({"class": "left", "taken for": "left", "times": "right"}, wrap="class")
            for pair in self.confused[:_SHOWN_PAIRS]:
                names = (Text(printable(name)) for name in (pair.label, pair.predicted))
                pairs.add_row(*names, str(pair.count))
            lines += ["", pairs]
            if (more := len(self.confused) - _SHOWN_PAIRS) > 0:
                lines.append(f"And {more:,} more pairs, in --json.")
            lines.append("")
        if unscored := [printable(name) for name in self._counts if name not in self.recall]:
            why = "with one example" if self._left_one_out else "with no query"
            lines.append(f"Not scored, {why}: {listing(unscored)}.")
        if self.needs:
            needy = ", ".join(map(printable, self.needs[:_SHOWN_NEEDY]))
            lines.append(f"Another photograph would help most in: {needy}.")
        return [*lines, *pretrained_note([self.pretrained])]

    def _recalls(self) -> list[RenderableType]:
        columns = {"examples": "right", "queries": "right", "recall": "right"}
        made = table({"class": "left", **columns}, wrap="class")  # type: ignore[dict-item]
        for name in sorted(self.recall, key=self.recall.__getitem__)[:_SHOWN_CLASSES]:
            numbers = (str(self._counts[name]), str(self._tally.asked[name]))
            made.add_row(Text(printable(name)), *numbers, f"{self.recall[name]:.0%}")
        more = len(self.recall) - _SHOWN_CLASSES
        return [made, f"And {more:,} classes that do no worse, in --json."] if more > 0 else [made]

    def _rows(self) -> list[dict[str, Any]]:
        asked = self._tally.asked
        return [
            {"class": name, "examples": n, "queries": asked[name], "recall": self.recall.get(name)}
            for name, n in self._counts.items()
        ]


@public
def gallery_check(
    gallery: opt.Gallery,
    *,
    queries: opt.LabelledQueries = None,
    keep_known: opt.KeepKnown = None,
    device: opt.Device = None,
    workspace: opt.UnusedWorkspace = None,
    **layout: Unpack[opt.Layout],
) -> CheckResult:
    """Score a gallery on labelled queries, or on its own examples, each left out in turn."""
    loaded = GalleryReader(local_path(Path(gallery)), choose_device(device)).read()
    warn_of_model(loaded.labeller.model.card)
    return check(loaded, queries, keep_known or KEEP_KNOWN, layout)


def check(
    gallery: LoadedGallery, queries: SupportSet | None, keep_known: float, layout: opt.Layout
) -> CheckResult:
    options = label_options(layout)
    card = gallery.labeller.model.card
    with (
        progress_bars() as progress,
        nullcontext()
        if queries is None
        else photographs(queries, card, options, progress) as given,
    ):
        tally = checking.check(gallery, given, keep_known, progress)
    asked, missed, counts = tally.asked.total(), tally.missed, gallery.manifest.counts
    encoder = card.pretrained
    return CheckResult(
        accuracy=1 - missed.total() / asked,
        interval=_wilson(asked - missed.total(), asked),
        top5=tally.in_top / asked,
        queries=asked,
        recall={name: 1 - missed[name] / count for name, count in sorted(tally.asked.items())},
        confused=[Confusion(*pair, count) for pair, count in tally.confused.most_common()],
        needs=tally.neediest(counts),
        known_kept=tally.accepted / asked,
        strangers_refused=tally.strangers_refused / tally.strangers if tally.strangers else None,
        seen_images=tally.seen_images,
        pretrained=encoder.name if encoder else None,
        _counts=counts,
        _tally=tally,
        _left_one_out=queries is None,
    )


def _wilson(right: int, asked: int, z: float = 1.96) -> list[float]:
    """Wilson's interval, which stays within 0 and 1, and has a width even with no error."""
    half = z * math.sqrt(right * (asked - right) / asked + z**2 / 4)
    return [min(1, max(0, (right + z**2 / 2 + side) / (asked + z**2))) for side in (-half, half)]
