"""What is recorded of a promoted model, and its card for people to read."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import BaseModel

from ...models.checkpoint import Card
from ...models.errors import listing
from ...models.pretrained.names import CAVEAT
from ...models.settings import Value
from ..data.names import Split
from ..training.phases import Recipe
from ..training.scores import Score, UnknownScore, best_evaluation, scope_notes
from ..training.training_record import pretrained_of, training_record
from .portable import MODEL_CARD_OPENING, without_load_error, without_paths


class FinalistScores(BaseModel, frozen=True):
    """A finalist's score in its sweep, and on the fresh episodes that picked the winner."""

    trial: int
    method: str
    pretrained: str | None
    in_sweep: Score
    fresh: Score
    more_examples: Score | None = None  # at a gallery's shot


class PairedGain(BaseModel, frozen=True):
    """One model's accuracy less another's, as a mean over classes.

    More episodes still reuse the same few classes, so an interval over episodes is too narrow.
    """

    gain: float
    low: float
    high: float
    confidence: float
    classes: int
    episodes: int
    shots: list[int] = []  # the gain is a mean over these numbers of examples

    @property
    def is_better(self) -> bool:
        return self.low > 0

    def __str__(self) -> str:
        shots = f" at {' and '.join(map(str, self.shots))} shots" if len(self.shots) > 1 else ""
        return (
            f"{self.gain * 100:+.1f} points{shots}, with a {self.confidence * 100:.4g}% interval "
            f"of {self.low * 100:+.1f} to {self.high * 100:+.1f} "
            f"over {self.classes} validation classes"
        )


class PromotionRecord(BaseModel, frozen=True):
    """A version's `promotion.json`."""

    version: int = 1
    written_by: str = ""  # the version of fewsweep, which 0.1.0 did not record
    sweep: str
    trial: int
    run_id: str
    settings: dict[str, Value]
    pack_digest: str
    classes: dict[Split, list[str]]
    validation: Score  # on the episodes that picked it
    test: Score
    test_by_task: list[Score] = []  # at other ways and shots
    test_unknown: UnknownScore | None = None
    picked_from: int  # trials
    finalists: list[FinalistScores]
    comparison: PairedGain | None
    reason: str

    def portable(self) -> Self:
        """Return a copy that holds no path of this machine."""
        finalists = [
            each.model_copy(update={"pretrained": without_paths(each.pretrained)})
            for each in self.finalists
        ]
        changes = {"settings": without_paths(self.settings), "finalists": finalists}
        return self.model_copy(update=changes | {"reason": without_load_error(self.reason)})


def model_card(card: Card, record: PromotionRecord | None) -> str:
    """Describe a model in Markdown, briefly enough for a version's description in MLflow."""
    training, images = training_record(card), card.preprocessing
    encoder = _encoder(card.pretrained.name, training.recipe) if card.pretrained else ""
    lines = [
        f"{MODEL_CARD_OPENING}: {_code(card.method)}{encoder}. It labels "
        "images of new classes from one or more examples of each.",
        "",
    ]
    if not training.history:
        lines.append(
            "It had no search, and has no score: its whitening and calibration were fitted on a "
            "gallery's examples. `fewsweep gallery check` scores that gallery. The encoder's own "
            "licence applies to its files."
        )
        return "\n".join(lines) + "\n"
    if training.refit_of:
        lines += [
            f"It is a refit of the model {_code(training.refit_of[:12])}: the same settings, "
            "trained on all of a pack's classes. No class was left to score it on, so **every "
            f"score here is the original's**, on pack {_code(str(training.scored_on)[:12])}, and "
            "so is its calibration.",
            "",
        ]
    validation = record.validation if record else best_evaluation(training.history).score
    if record:
        more = (each.more_examples for each in record.finalists if each.trial == record.trial)
        lines += [
            f"- **Source:** trial {record.trial} of the sweep {_code(record.sweep)}, run "
            f"{_code(record.run_id)}.",
            f"- **Decision:** {record.reason}",
            f"- **Validation:** {validation}, on the episodes that picked it.",
            *(f"- **Validation, with more examples:** {each}." for each in more if each),
            f"- **Test:** {record.test}, measured after the decision.",
        ]
        if record.test_unknown:
            lines.append(f"- **Unknown, on the test classes:** {record.test_unknown}.")
    else:
        lines.append(f"- **Validation:** {validation}, at its best evaluation.")
        lines.append("- **Unknown:** `fewsweep evaluate --unknown` gives its AUROC.")
    settings = record.settings if record else card.settings | training.settings
    lines += [
        f"- **Data:** pack {_code(training.pack_digest[:12])}, at {images.size} px, "
        + ("cut to bounding boxes. Cut your images likewise." if images.crop else "uncropped."),
        f"- **Trained on** {_classes(training.train_classes) if training.learned else 'nothing'}.",
        f"- **Chosen on** {_classes(training.val_classes)}.",
        f"- **Settings:** {_code(' '.join(f'{k}={v}' for k, v in settings.items())[:1500])}",
        "",
        *_by_task(record.test_by_task if record else []),
        *scope_notes([validation, record.test if record else None]),
        "The probabilities were calibrated on the validation classes, and assume that an image is "
        "of one of the classes given.",
    ]
    if pretrained_of(card):
        lines += ["", f"{CAVEAT} The encoder's own licence applies to its files."]
    if card.code:
        lines += ["", f"Its method is from {_code(card.code.file)}, which runs when it is loaded."]
    return "\n".join(lines) + "\n"


def gallery_card(counts: Mapping[str, int], of_its_model: str) -> str:
    """Describe a gallery in Markdown, above the card of its model."""
    return (
        f"A gallery, made by fewsweep, of {sum(counts.values()):,} examples in "
        f"{_classes(list(counts))}. It labels an image as one of them, and says whether it is "
        f"known. Its model's card follows.\n\n{of_its_model}"
    )


def _encoder(name: str, recipe: Recipe) -> str:
    if recipe.fine_tunes:
        return f" on the encoder {_code(name)}, {recipe.describe_fine_tuning()}"
    return f" on the frozen encoder {_code(name)}"


def _by_task(scores: Sequence[Score]) -> list[str]:
    """Lay out scores with a row for each number of classes, and a column for each shot."""
    if not scores:
        return []
    cells = {(score.way, score.shot): score.brief for score in scores}
    ways, shots = (sorted(set(each)) for each in zip(*cells, strict=True))
    rows = [
        ["Test classes at once", *(f"{shot}-shot" for shot in shots)],
        ["---"] * (len(shots) + 1),
    ]
    rows += [[str(way), *(cells.get((way, shot), "–") for shot in shots)] for way in ways]
    return [*(f"| {' | '.join(row)} |" for row in rows), ""]


def _classes(names: Sequence[str]) -> str:
    return f"{len(names):,} classes: {listing((_code(name[:80]) for name in names), 3)}"


def _code(text: str) -> str:
    """Put a user's text in a code span, so that it is never read as Markdown."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " if len(fence) > 1 else ""
    return f"{fence}{gap}{' '.join(text.split())}{gap}{fence}"
