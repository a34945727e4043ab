"""Fitting, on validation classes, the correction for a class's size and the rule for "unknown"."""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from ...models.calibration import LEVELS, Calibration, FamiliarityRule, Scores, SizeCorrection
from ...models.checkpoint import Model
from ...models.errors import InputError, listing
from ...models.heads.base import Head
from ...models.labelling.embedding_heads import EMBEDDING_HEADS
from ..data.pack import Pack
from ..data.progress import ProgressCallback, no_progress
from .data_overlap import overlap
from .features import model_inputs
from .score_table import ScoreTable
from .size_offsets import MixedEpisodes
from .strangers import auroc

_WAYS = (2, 3, 5, 10, 20)
_CONTRASTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_STAGE = "Calibrating it for galleries"


def why_not_calibrated_on(model: Model, pack: Pack) -> str | None:
    if sum(count > 1 for count in pack.manifest.splits["val"].counts) < 2:
        return "it has no two validation classes of two images"
    if seen := overlap(model.card, pack, "val").classes:
        return f"the model trained on its validation classes {listing(seen, 3)}"
    return None


def with_calibration(
    model: Model, pack: Pack, cache: Path, progress: ProgressCallback = no_progress
) -> Model:
    if obstacle := why_not_calibrated_on(model, pack):
        raise InputError(f"The model cannot be calibrated on {pack.folder}: {obstacle}.")
    images = model_inputs(model, pack, "val", cache, progress)
    progress(_STAGE, 0, 1)
    table = ScoreTable(model, images, pack.manifest.splits["val"].counts, progress)
    calibration = fit_calibration(table, model.network.head)
    progress(_STAGE, 1, 1)
    return dataclasses.replace(
        model, card=model.card.model_copy(update={"calibration": calibration})
    )


def fit_calibration(table: ScoreTable, head: Head) -> Calibration:
    """Of rules that tell strangers apart equally well, the first is taken."""
    heads: dict[Scores, Head] = {"head": head} if table.is_independent(head) else {}
    heads.update(EMBEDDING_HEADS.items())
    rules, correction = [], None
    for scores, each in heads.items():
        logits = table.logits(each)
        episodes = MixedEpisodes(logits)
        offsets, temperature = episodes.fit()
        if scores == "head":
            step = temperature * torch.tensor(table.sizes).log()
            offsets = episodes.tilted(offsets, step, table.one_at_a_time(head))
        own = SizeCorrection(sizes=table.sizes, offsets=offsets.tolist())
        correction = own if scores == "head" else correction
        corrected = logits - offsets[:, None, None]
        for contrast in _CONTRASTS:
            rule = FamiliarityRule(
                scores=scores, correction=own, contrast=contrast, temperature=temperature
            )
            rules.append((rule, corrected))
    rule, logits = max(rules, key=lambda each: round(_separation(*each), 4))
    ways = [*(way for way in _WAYS if way < logits.shape[2]), logits.shape[2]]
    levels = torch.tensor(LEVELS, dtype=logits.dtype)
    known = [rule.evidence(logits[..., :way]).quantile(levels, dim=1).T.tolist() for way in ways]
    return Calibration(correction=correction, rule=rule, ways=ways, known=known)


def _separation(rule: FamiliarityRule, logits: Tensor) -> float:
    """The mean AUROC over sizes. A query is a stranger once its own class is left out."""
    if (way := min(_WAYS[-1], logits.shape[2] - 1)) < 2:
        return 0.5
    known, strangers = rule.evidence(logits[..., :way]), rule.evidence(logits[..., 1 : way + 1])
    return sum(map(auroc, known, strangers)) / len(logits)
