"""Scoring a gallery: on its own examples, each group left out in turn, or on labelled queries."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from ...models.errors import InputError, listing
from ..data.groups import Origin, knows_visits
from ..data.progress import ProgressCallback
from ..training.scores import wilson_interval
from ..training.training_record import trained_on, training_record
from .class_files import Photograph, Photographs, thumbnails
from .gallery import LoadedGallery, read_examples
from .inference import Examples, Verdicts
from .labelling import Labeller, batches, decoded
from .leaving_out import (
    BATCH,
    Apart,
    apart_from,
    only_copies_joined,
    scored_folds,
    with_groups,
)
from .photographs import spelled_as

log = logging.getLogger(__name__)

TOP = 5


class Asked(NamedTuple):
    label: str
    group: str
    checksum: str


Queries = list[tuple[Asked, Photograph]]
Answers = Iterator[tuple[list[Asked], Verdicts]]  # a batch at a time


@dataclass
class Tally:
    """Counts of queries. Those of classes that the gallery lacks are strangers."""

    is_grouped: bool  # whether they are known to be from other visits than their examples
    is_on_examples: bool  # whether they are the examples, each left out in turn
    asked: Counter[str] = field(default_factory=Counter)
    groups: Counter[tuple[str, str]] = field(default_factory=Counter)  # the same, in each group
    confused: Counter[tuple[str, str]] = field(default_factory=Counter)  # label, and prediction
    in_top: int = 0
    accepted: int = 0
    strangers: int = 0
    strangers_refused: int = 0
    seen_images: int = 0  # those that the model trained on
    set_threshold: bool = False  # whether it was fitted on these very photographs

    @property
    def missed(self) -> Counter[str]:
        return Counter(label for label, _ in self.confused.elements())

    @property
    def interval(self) -> list[float]:
        """Wilson's 95% limits of the accuracy, where a class's group is worth one photograph."""
        asked = self.asked.total()
        worth = asked**2 / sum(size**2 for size in self.groups.values())
        return wilson_interval(1 - self.confused.total() / asked, worth)

    def neediest(self, counts: dict[str, int]) -> list[str]:
        """Rank the classes with errors or one example by what another photograph would gain.

        The gain is a class's smoothed error rate, times the new photograph's share of the class.
        """
        missed = self.missed
        gains = {
            name: (missed[name] + 0.5) / (self.asked[name] + 1) / (count + 1)
            for name, count in counts.items()
            if missed[name] or (count == 1 and not self.asked[name])
        }
        return sorted(gains, key=lambda name: -gains[name])


def check(
    gallery: LoadedGallery,
    queries: Photographs | None,
    keep_known: float,
    no_groups: bool,
    progress: ProgressCallback,
) -> Tally:
    """Score a gallery on labelled queries or, if there are none, on its own examples."""
    labeller, card = gallery.labeller, gallery.labeller.model.card
    classes, places = labeller.classes, {name: n for n, name in enumerate(labeller.classes)}
    is_grouped, usable = (
        (False, []) if queries is None else _usable(labeller, queries, no_groups, progress)
    )
    answers = _on_queries(labeller, usable, progress)
    if is_on_examples := not any(asked.label in places for asked, _ in usable):
        is_grouped, own = _on_examples(gallery, no_groups, progress)
        answers = chain(own, answers)
    tally = Tally(is_grouped, is_on_examples)
    files = []
    for asked, verdicts in answers:
        known = verdicts.known(keep_known).tolist()
        ranked = verdicts.probabilities.argsort(dim=1, descending=True, stable=True)[:, :TOP]
        for (label, group, checksum), is_known, top in zip(
            asked, known, ranked.tolist(), strict=True
        ):
            files.append(checksum)
            if label not in places:
                tally.strangers += 1
                tally.strangers_refused += not is_known
                continue
            tally.asked[label] += 1
            tally.groups[label, group or checksum] += 1
            if top[0] != places[label]:
                tally.confused[label, classes[top[0]]] += 1
            tally.in_top += places[label] in top
            tally.accepted += is_known
    fit, stored = gallery.manifest.fit, gallery.manifest.field.items()
    used = {each for given in stored for each in read_examples(gallery.folder, *given).checksums}
    tally.set_threshold = bool(fit and (used & {*files} if fit.is_from_field else is_on_examples))
    # An example is taken out of a whitening that was fitted on the gallery, before it is asked.
    if not is_on_examples or not training_record(card).whitening_rate:
        tally.seen_images = len(trained_on(card, files))
    if tally.seen_images:
        message = "The model trained on %s of the %s photographs, so new ones will score lower."
        log.warning(message, f"{tally.seen_images:,}", f"{len(files):,}")
    return tally


def _on_examples(
    gallery: LoadedGallery, no_groups: bool, progress: ProgressCallback
) -> tuple[bool, Answers]:
    """Score each group of examples against the rest, and say whether the groups are visits.

    If most classes are one group each, only near-copies are left out together.
    """
    labeller, model = gallery.labeller, gallery.labeller.model
    classes = list(map(with_groups, labeller.examples.values()))
    is_grouped = all(map(_knows_visits, _divisible(classes)))
    if no_groups or 2 * len(_divisible(classes)) < sum(len(each) > 1 for each in classes):
        classes, is_grouped = [only_copies_joined(each, no_groups) for each in classes], False
    if not _divisible(classes):
        raise InputError(
            "Each class has one example, or only near-copies of one, so none can be left out. Give "
            "labelled photographs with --queries, or add more examples. If a fixed camera took "
            "different specimens, add --no-groups."
        )

    def answers() -> Answers:
        for fold, scorer in scored_folds(model, classes, gallery.manifest.fit, progress):
            asked = (
                Asked(labeller.classes[c], classes[c].groups[row], classes[c].checksums[row])
                for c, row in zip(fold.labels, fold.rows, strict=True)
            )
            for batch in fold.queries.split(BATCH):
                yield list(islice(asked, len(batch))), scorer(batch.to(model.network.device))

    return is_grouped, answers()


def _divisible(classes: list[Examples]) -> list[Examples]:
    return [each for each in classes if each.group_numbers().any()]


def _knows_visits(examples: Examples) -> bool:
    return knows_visits([Origin(*origin) for origin in examples.origins])


def _usable(
    labeller: Labeller, queries: Photographs, no_groups: bool, progress: ProgressCallback
) -> tuple[bool, Queries]:
    """Pick the queries that were not taken together with their class's examples.

    If most of them were, it leaves out only the examples' near-copies. It also says whether those
    that remain are known to be from other visits.
    """
    model, examples = labeller.model, labeller.examples
    queries = spelled_as(queries, examples)
    if not (known := [label for label in queries if label in examples]):
        raise InputError(
            f"None of the queries' classes ({listing(queries, 3)}) is in the gallery "
            f"({listing(examples, 3)}). Name them as the gallery does."
        )
    if strangers := sorted(queries.keys() - examples.keys()):
        log.warning("Not in the gallery, so scored as strangers: %s.", listing(strangers))
    small = thumbnails(model, [each for label in known for each in queries[label]], progress)
    found: list[Apart] = []
    for label in known:
        origins, pictures = zip(*((e.origin, small[e]) for e in queries[label]), strict=True)
        found += apart_from(examples[label], origins, pictures)
    by_visit = not no_groups and 2 * sum(each.by_visit for each in found) >= len(found)
    given = [(label, each) for label in known for each in queries[label]]
    usable = [
        (Asked(label, apart.group, each.sha256), each)
        for (label, each), apart in zip(given, found, strict=True)
        if (apart.by_visit if by_visit else apart.by_pixels)
    ]
    if not usable:
        log.warning("The queries are examples, so each example is scored against the rest.")
    elif left_out := len(given) - len(usable):
        message = "%s of the queries are left out, as they are examples or were taken with them."
        log.warning(message, f"{left_out:,}")
    is_grouped = by_visit and all(
        _knows_visits(examples[label]) and knows_visits([each.origin for each in queries[label]])
        for label in known
    )
    usable += [(Asked(label, "", e.sha256), e) for label in strangers for e in queries[label]]
    return is_grouped, usable


def _on_queries(labeller: Labeller, queries: Queries, progress: ProgressCallback) -> Answers:
    model, done = labeller.model, 0
    for _, pixels in batches(
        model, decoded(model, ((e.name, e.seen_by(model)) for _, e in queries))
    ):
        rows = queries[done : (done := done + len(pixels))]
        yield [asked for asked, _ in rows], labeller.recogniser(pixels)
        progress("Scoring the gallery", done, len(queries))
