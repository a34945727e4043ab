"""Scoring a gallery: on its own examples, each left out in turn, or on labelled queries."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...models.errors import InputError, listing
from ..data.progress import ProgressCallback
from ..training.training_record import files_trained_on
from .gallery import LoadedGallery
from .inference import UnknownScorer, Verdicts
from .labelling import Labeller, batches, decoded
from .photographs import Photographs, spelled_as

log = logging.getLogger(__name__)

TOP = 5
_SCORING = "Scoring the gallery"


@dataclass
class Tally:
    """Counts of queries. Those of classes that the gallery lacks are strangers."""

    asked: Counter[str] = field(default_factory=Counter)
    confused: Counter[tuple[str, str]] = field(default_factory=Counter)  # label, and prediction
    in_top: int = 0
    accepted: int = 0
    strangers: int = 0
    strangers_refused: int = 0
    seen_images: int = 0  # files, among examples and queries, that the model trained on

    @property
    def missed(self) -> Counter[str]:
        return Counter(label for label, _ in self.confused.elements())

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
    progress: ProgressCallback,
) -> Tally:
    """Score a gallery on labelled queries or, if there are none, on its own examples."""
    classes = gallery.labeller.classes
    own = {checksum for each in gallery.checksums.values() for checksum in each}
    files = set(own)
    if queries is None:
        verdicts = leaving_one_out(gallery.labeller, progress)
    else:
        queries = _usable(spelled_as(queries, classes), classes, own)
        files |= {each.sha256 for given in queries.values() for each in given}
        verdicts = _on_queries(gallery, queries, progress)
    tally, places = Tally(), {name: place for place, name in enumerate(classes)}
    for label, each in verdicts:
        known = each.known(keep_known)
        if label not in places:
            tally.strangers += len(known)
            tally.strangers_refused += int((~known).sum())
            continue
        ranked = each.probabilities.argsort(dim=1, descending=True, stable=True)[:, :TOP]
        tally.asked[label] += len(known)
        tally.confused.update((label, classes[p]) for p in ranked[:, 0] if classes[p] != label)
        tally.in_top += int((ranked == places[label]).sum())
        tally.accepted += int(known.sum())
    tally.seen_images = files_trained_on(gallery.labeller.model.card, files)
    if tally.seen_images:
        message = "The model trained on %s of these %s files, so new photographs will score lower."
        log.warning(message, f"{tally.seen_images:,}", f"{len(files):,}")
    return tally


def leaving_one_out(
    labeller: Labeller, progress: ProgressCallback
) -> Iterator[tuple[str, Verdicts]]:
    """Score each example against the rest.

    One example leaves every class at once. If only its own class shrank, that would give it away.
    """
    if all(len(examples) == 1 for examples in labeller.examples.values()):
        raise InputError(
            "Each class has one example, so none can be left out. Give labelled photographs with "
            "--queries, or add more examples."
        )
    rest, scorer = dict(labeller.examples), labeller.recogniser.scorer
    rounds, device = max(map(len, rest.values())), labeller.model.network.device
    for row in range(rounds):
        asked = {name: each for name, each in labeller.examples.items() if len(each) > max(1, row)}
        rest |= {name: each.without(row) for name, each in asked.items()}
        scorer = UnknownScorer(labeller.model, list(rest.values()), scorer)
        for label, each in asked.items():
            yield label, scorer(each.features[row : row + 1].to(device))
        progress(_SCORING, row + 1, rounds)


def _usable(queries: Photographs, classes: list[str], own: set[str]) -> Photographs:
    if not queries.keys() & classes:
        raise InputError(
            f"None of the queries' classes ({listing(queries, 3)}) is in the gallery "
            f"({listing(classes, 3)}). Name them as the gallery does."
        )
    if strangers := sorted(queries.keys() - classes):
        log.warning("Not in the gallery, so scored as strangers: %s.", listing(strangers))
    if again := sum(each.sha256 in own for given in queries.values() for each in given):
        message = (
            "%s of the queries are the gallery's own examples, which makes the scores too high."
        )
        log.warning(message, f"{again:,}")
    return queries


def _on_queries(
    gallery: LoadedGallery, queries: Photographs, progress: ProgressCallback
) -> Iterator[tuple[str, Verdicts]]:
    model, recogniser = gallery.labeller.model, gallery.labeller.recogniser
    for done, (label, given) in enumerate(queries.items(), 1):
        images = decoded(model, ((each.name, each.seen_by(model)) for each in given))
        yield from ((label, recogniser(pixels)) for _, pixels in batches(model, images))
        progress(_SCORING, done, len(queries))
