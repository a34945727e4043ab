"""`predict`."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, count, islice
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import torch
from rich.console import RenderableType

from ...models.calibration import KEEP_KNOWN
from ...models.devices import choose_device
from ...models.errors import InputError
from ..data.destinations import PageDestination
from ..data.prediction_inputs import SupportSet, each_image, support_images
from ..data.progress import LABELLING
from ..deployment.gallery import GalleryReader, is_gallery
from ..deployment.labelling import Labeller, Prediction, encode_support
from ..model_lookup import open_model
from ..reporting.console import progress_console
from ..reporting.predictions import Columns, PredictionsPage, describe_predictions
from ..reporting.progress import PlainProgress
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import public
from .gallery import warn_of_model
from .options import Option
from .result import Result, result_on_error

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False)
class PredictResult(Result):
    predictions: Iterable[Prediction]  # one for each query; with `stream`, an iterator
    unreadable: Collection[str]  # the queries that could not be read; with `stream`, it fills later
    _skipped: Collection[int]  # their places among the queries
    _columns: Columns

    @property
    def classes(self) -> list[str]:
        return list(self._columns.classes)

    @property
    def columns(self) -> Columns:
        return self._columns

    def describe(self) -> Sequence[RenderableType]:
        if isinstance(self.predictions, list):
            placed = list(zip(self._places(), self.predictions, strict=False))
            return describe_predictions(placed, self._columns)
        return ["The queries are labelled as `predictions` is read."]

    def to_pandas(self) -> "pd.DataFrame":
        """Give a row for each prediction. The index is its query's place, from 0."""
        frame = super().to_pandas()
        return frame.set_axis(list(islice(self._places(), len(frame))))

    def _places(self) -> Iterator[int]:
        return (place for place in count() if place not in self._skipped)

    def _rows(self) -> list[dict[str, Any]]:
        headings, cells = self._columns.headings(), self._columns.cells
        return [dict(zip(headings, cells(one), strict=True)) for one in self.predictions]


@public
def predict(
    model: opt.ModelOrGallery,
    *queries: opt.Queries,
    support: opt.Support = None,
    top: opt.Top = None,
    keep_known: opt.KeepKnown = None,
    html: Annotated[
        opt.Location | None,
        Option("Also write a page of each query beside its nearest examples.", "FILE"),
    ] = None,
    stream: Annotated[
        bool,
        Option(
            "Make `predictions` an iterator, so that memory does not grow.", is_python_only=True
        ),
    ] = False,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> PredictResult:
    """Label images, from a gallery, or from a model and one or more examples of each class.

    In Python, if some queries cannot be read, the others are labelled, and then `InputError` is
    raised with the result as its `result`.
    """
    if not queries:
        raise InputError("There is no query. Give images to label, or folders of them.")
    out = None if html is None else PageDestination(local_path(Path(html)), "predict")
    groups = list(map(each_image, queries))
    total = sum(map(length_hint, groups)) if all(isinstance(g, Sized) for g in groups) else 0
    labeller = _labeller(os.fspath(model), support, Workspace.at(workspace), choose_device(device))
    # A table from `support` alone keeps the columns that programs already read.
    columns = Columns(
        labeller.classes, support is None or bool(top or keep_known or html), top or 1
    )
    warn_of_model(labeller.model.card)
    unreadable: dict[int, str] = {}
    keep_known = keep_known or KEEP_KNOWN
    explained = labeller.explain(chain(*groups), unreadable, keep_known, columns.top)
    if out is None:
        labelled = _counted((each.prediction for each in explained), total)
    else:
        page = PredictionsPage(out, labeller, keep_known)
        labelled = _counted(page.writing(explained), total)

    def result(predictions: Iterable[Prediction], problems: Collection[str]) -> PredictResult:
        return PredictResult(
            predictions=predictions,
            unreadable=problems,
            _skipped=unreadable,
            _columns=columns,
        )

    if stream:
        return result(labelled, unreadable.values())
    found: list[Prediction] = []
    with result_on_error(lambda _: result(found, list(unreadable.values()))):
        found.extend(labelled)
    return result(found, [])


def _labeller(
    model: str, support: SupportSet | None, workspace: Workspace, device: torch.device
) -> Labeller:
    if is_gallery(folder := Path(model).expanduser()):
        if support is not None:
            raise InputError(
                f"{folder} is a gallery, which has its own examples. Leave --support out, or add "
                "to it with `fewsweep gallery add`."
            )
        return GalleryReader(folder, device).read().labeller
    if support is None:
        raise InputError(
            f"{model} is not a gallery. For a model, give a folder of each class's examples with "
            "--support, or keep them with `fewsweep gallery build`."
        )
    examples, loaded = support_images(support), open_model(workspace, model, device)
    return Labeller(loaded, encode_support(loaded, examples))


def _counted(predictions: Iterator[Prediction], total: int) -> Iterator[Prediction]:
    """Report progress in plain lines, since a bar would break into the printed predictions."""
    progress = PlainProgress(progress_console())
    for done, prediction in enumerate(predictions, 1):
        progress(LABELLING, done, total)
        yield prediction
