"""`gallery check`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

from rich.console import RenderableType
from rich.text import Text

from ...models.calibration import KEEP_KNOWN
from ...models.errors import InputError, listing
from ..data.prediction_inputs import SupportSet
from ..deployment import checking
from ..deployment.gallery import LoadedGallery
from ..deployment.photographs import photographs
from ..reporting.progress import progress_bars
from ..reporting.tables import marked, pretrained_note, printable, table
from ..training.training_record import pretrained_of
from . import options as opt
from .arguments import public
from .gallery import reader_of, warn_of_model
from .pack import label_options
from .result import Result

_SHOWN_CLASSES, _SHOWN_PAIRS, _SHOWN_NEEDY = 40, 10, 5


@dataclass(frozen=True)
class Confusion:
    label: str
    predicted: str
    count: int


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckResult(Result):
    accuracy: float  # top-1 accuracy
    interval: list[float]  # its 95% limits, for other such photographs of these classes
    grouped: bool  # whether the queries are known to be from other visits than their examples
    top5: float  # top-5 accuracy
    queries: int  # how many were scored
    recall: dict[str, float]  # the accuracy on each class that had a query
    confused: list[Confusion]  # the pairs of classes that were confused
    needs: list[str]  # the classes that need another photograph, neediest first
    known_kept: float  # the share of known images that it accepted
    strangers_refused: float | None  # the share of strangers that it refused, if any were given
    seen_images: int  # how many of the queries the model has trained on
    pretrained: str | None
    _counts: dict[str, int]
    _tally: checking.Tally

    def describe(self) -> Sequence[RenderableType]:
        how = "examples" if self._tally.is_on_examples else "queries"
        low, high = self.interval
        accuracy = marked(f"{self.accuracy:.1%} ({100 * low:.1f} to {high:.1%})", self.pretrained)
        top5 = f" and top-5 {self.top5:.1%}" if len(self._counts) > checking.TOP else ""
        known = f"{self.known_kept:.1%} of them are accepted as known"
        known += ", by a threshold that was fitted on them." if self._tally.set_threshold else "."
        if self.strangers_refused is not None:
            strangers, refused = self._tally.strangers, self.strangers_refused
            known += f" Of {strangers:,} strangers, {refused:.1%} are refused."
        else:
            known += " To see how many look-alikes it refuses, give other classes with --queries."
        lines: list[RenderableType] = [
            f"Top-1 {accuracy}{top5}, among {len(self._counts):,} classes, on "
            f"{self.queries:,} {how}.",
            self._holds_for(),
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
            why = "with one example or one group" if self._tally.is_on_examples else "with no query"
            lines.append(f"Not scored, {why}: {listing(unscored)}.")
        if self.needs:
            needy = ", ".join(map(printable, self.needs[:_SHOWN_NEEDY]))
            lines.append(f"Another photograph would help most in: {needy}.")
        return [*lines, *pretrained_note([self.pretrained])]

    def _holds_for(self) -> str:
        if self.grouped:
            return "Each was scored against examples from other groups, such as other visits."
        if self._tally.is_on_examples:
            return (
                "Each was labelled from the other examples, which may be from the same visit. So "
                "this holds only for photographs like them. To check new ones, give --queries."
            )
        return "This holds for photographs like these. Those from another visit may score lower."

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
    """Score a gallery on labelled queries, or on its own examples, each group left out in turn."""
    loaded = reader_of(gallery, device).read()
    warn_of_model(loaded.labeller.model.card)
    return check(loaded, queries, keep_known or KEEP_KNOWN, layout)


def check(
    gallery: LoadedGallery, queries: SupportSet | None, keep_known: float, layout: opt.Layout
) -> CheckResult:
    options, card = label_options(layout), gallery.labeller.model.card
    if queries is None and options.group_column:
        raise InputError(
            "--group-column is for --queries. To give the examples groups, use it with `gallery "
            "sync`."
        )
    with (
        progress_bars() as progress,
        nullcontext()
        if queries is None
        else photographs(queries, card.preprocessing.crop, options, progress, "test") as given,
    ):
        tally = checking.check(gallery, given, keep_known, options.no_groups, progress)
    asked, missed, counts = tally.asked.total(), tally.missed, gallery.manifest.counts
    return CheckResult(
        accuracy=1 - missed.total() / asked,
        interval=tally.interval,
        grouped=tally.is_grouped,
        top5=tally.in_top / asked,
        queries=asked,
        recall={name: 1 - missed[name] / count for name, count in sorted(tally.asked.items())},
        confused=[Confusion(*pair, count) for pair, count in tally.confused.most_common()],
        needs=tally.neediest(counts),
        known_kept=tally.accepted / asked,
        strangers_refused=tally.strangers_refused / tally.strangers if tally.strangers else None,
        seen_images=tally.seen_images,
        pretrained=pretrained_of(card),
        _counts=counts,
        _tally=tally,
    )
