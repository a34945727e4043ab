"""One page of each query beside its nearest examples, the least sure first."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...models.images import ImageSource, thumbnail
from ..data.destinations import PageDestination
from ..deployment.labelling import Explained, Labeller, Prediction, UnreadableQueries
from .pages import render_page

MAX_QUERIES = 500  # known ones, and as many unknown: a stranger's probability can be high
_FEWEST_CLASSES, _MOST_CLASSES = 3, 10  # beside each query


class _Match(NamedTuple):
    label: str
    probability: float
    row: int  # the nearest of its examples


class _Query(NamedTuple):
    doubt: float
    earliness: int  # so that no two compare equal
    name: str
    known: bool
    familiarity: float
    picture: bytes
    matches: list[_Match]


class PredictionsPage:
    """A page of each query beside its nearest examples, with the least sure first."""

    def __init__(self, out: PageDestination, labeller: Labeller, keep_known: float) -> None:
        self._out, self._labeller, self._keep_known = out, labeller, keep_known
        self._least_sure: dict[bool, list[_Query]] = {True: [], False: []}  # heaps, by `known`
        self._labelled = self._unknown = 0

    def writing(self, found: Iterable[Explained]) -> Iterator[Prediction]:
        """Pass the predictions on, and write the page once they have all been read."""
        try:
            for each in found:
                self._take(each)
                yield each.prediction
        except UnreadableQueries as error:
            self._write(str(error))
            raise
        self._write(None)

    def _take(self, found: Explained) -> None:
        one, heap = found.prediction, self._least_sure[found.prediction.known]
        self._labelled += 1
        self._unknown += not one.known
        doubt = -one.scores[one.label]
        if len(heap) == MAX_QUERIES:
            if doubt <= heap[0].doubt:
                return
            heapq.heappop(heap)
        shown = min(max(_FEWEST_CLASSES, len(one.top)), _MOST_CLASSES)
        matches = [
            _Match(label, one.scores[label], self._labeller.nearest_in(label, found.cosines))
            for label in heapq.nlargest(shown, one.scores, key=one.scores.__getitem__)
        ]
        name, picture = one.image or f"query {self._labelled}", thumbnail(found.source)
        query = _Query(doubt, -self._labelled, name, one.known, one.familiarity, picture, matches)
        heapq.heappush(heap, query)

    def _write(self, problem: str | None) -> None:
        queries = sorted([*self._least_sure[True], *self._least_sure[False]], reverse=True)
        examples = self._labeller.examples
        used = {(match.label, match.row) for query in queries for match in query.matches}
        pictures = {(label, n): examples[label].pictures[n] for label, n in used}
        page = render_page(
            "predictions.html",
            queries=queries,
            labelled=self._labelled,
            unknown=self._unknown,
            keep_known=self._keep_known,
            is_calibrated=bool(self._labeller.model.card.calibration),
            problem=problem,
            examples=examples,
            pictures={key: thumbnail(each) for key, each in pictures.items() if _is_kept(each)},
        )
        self._out.write(page)


def _is_kept(picture: ImageSource) -> bool:
    """Whether there is a picture to show. An exported gallery's thumbnails may be empty."""
    return not isinstance(picture, bytes) or bool(picture)
