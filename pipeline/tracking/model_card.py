"""What is recorded of a promoted model, and its card for people to read."""

import re
from collections.abc import Sequence

from pydantic import BaseModel

from ...models.checkpoint import Card
from ...models.errors import listing
from ...models.pretrained.names import CAVEAT
from ...models.settings import Value
from ..data.names import Split
from ..training.results import Score, kept
from ..training.state import training_record
from .gate import Comparison


class Standing(BaseModel, frozen=True):
    """A finalist's scores."""

    trial: int
    method: str
    pretrained: str | None
    in_sweep: Score
    fresh: Score


class Record(BaseModel, frozen=True):
    """A version's `promotion.json`."""

    version: int = 1
    sweep: str
    trial: int
    run_id: str
    settings: dict[str, Value]
    pack_digest: str
    classes: dict[Split, list[str]]
    validation: Score  # on the episodes that picked it
    test: Score
    picked_from: int  # trials
    finalists: list[Standing]
    comparison: Comparison | None
    reason: str


def model_card(card: Card, record: Record | None) -> str:
    """Markdown, short enough for a version's description in MLflow."""
    training, images = training_record(card), card.preprocessing
    encoder = f" on the frozen encoder {_code(card.pretrained.name)}" if card.pretrained else ""
    lines = [
        f"A few-shot image classifier, made by fewsweep: {_code(card.method)}{encoder}. It labels "
        "images of new classes from one or more examples of each.",
        "",
    ]
    if record:
        lines += [
            f"- **Source:** trial {record.trial} of the sweep {_code(record.sweep)}, run "
            f"{_code(record.run_id)}.",
            f"- **Decision:** {record.reason}",
            f"- **Validation:** {record.validation}, on the episodes that picked it.",
            f"- **Test:** {record.test}, measured after the decision.",
        ]
    else:
        lines.append(f"- **Validation:** {kept(training.history).score}, at its best evaluation.")
    settings = record.settings if record else {**card.settings, **dict(training.recipe)}
    lines += [
        f"- **Data:** pack {_code(training.pack_digest[:12])}, at {images.size} px, "
        + ("cut to bounding boxes. Cut your images likewise." if images.crop else "uncropped."),
        f"- **Trained on** {_classes(training.train_classes) if training.learned else 'nothing'}.",
        f"- **Chosen on** {_classes(training.val_classes)}.",
        f"- **Settings:** {_code(' '.join(f'{k}={v}' for k, v in settings.items())[:1500])}",
        "",
        "Intervals are 95% over episodes, and hold for those classes only. The probabilities were "
        "calibrated on the validation classes, and assume that an image is of one of the classes "
        "given.",
    ]
    if card.pretrained:
        lines += ["", f"{CAVEAT} The encoder's own licence applies to its files."]
    if card.code:
        lines += ["", f"Its method is from {_code(card.code.file)}, which runs when it is loaded."]
    return "\n".join(lines) + "\n"


def _classes(names: Sequence[str]) -> str:
    return f"{len(names):,} classes: {listing((_code(name[:80]) for name in names), 3)}"


def _code(text: str) -> str:
    """A code span, in which a user's text stays text."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " * (len(fence) > 1)
    return f"{fence}{gap}{' '.join(text.split())}{gap}{fence}"
