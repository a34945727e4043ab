"""`evaluate`."""

import logging
import os
from dataclasses import dataclass
from typing import Any, Self

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import Card
from ...models.errors import InputError
from ..data.manifest import SplitOrigin
from ..data.names import SPELLINGS, Split
from ..data.pack import Pack
from ..data.transfer import open_pack
from ..model_lookup import open_model
from ..reporting.progress import progress_bars
from ..reporting.tables import marked, pretrained_note
from ..training import evaluation
from ..training.data_overlap import overlap
from ..training.gallery_calibration import with_calibration
from ..training.process import tune_process_if_dedicated
from ..training.protocols import PROTOCOLS, Testing
from ..training.scores import Score, UnknownScore
from ..training.settings import Recipe, Way, episode_shape
from ..training.strangers import leaving_strangers, score_unknown
from ..training.training_record import training_record
from ..workspace import Workspace
from .arguments import Count, Index, Location, Share, TwoOrMore, public
from .result import Result

log = logging.getLogger(__name__)

_OF_UNKNOWN = {"auroc", "auroc_ci95", "known_kept", "strangers_refused"}


@dataclass(frozen=True, kw_only=True, repr=False)
class EvaluateResult(Result):
    accuracy: float
    ci95: float
    way: int
    shot: int
    queries: int
    episodes: int
    transductive: bool
    split: Split
    split_origin: SplitOrigin
    seen_classes: list[str]
    seen_images: int
    digest: str
    pretrained: str | None
    # With `unknown`.
    auroc: float | None = None
    auroc_ci95: float | None = None
    known_kept: float | None = None
    strangers_refused: float | None = None

    @classmethod
    def of(
        cls, score: Score, card: Card, pack: Pack, split: Split, unknown: UnknownScore | None
    ) -> Self:
        digest, origin = pack.manifest.digest, pack.manifest.split_origin
        seen = overlap(card, pack, split)
        pretrained = card.pretrained.name if card.pretrained else None
        accuracy = marked(str(score), pretrained)
        line = f"Accuracy {accuracy}, on the {split} classes of pack {digest[:12]}"
        if seen.classes:
            line += f", {len(seen.classes)} of them not new to the model"
        return cls(
            **score.model_dump(),
            split=split,
            split_origin=origin,
            seen_classes=seen.classes,
            seen_images=seen.images,
            digest=digest,
            pretrained=pretrained,
            **(unknown.model_dump(include=_OF_UNKNOWN) if unknown else {}),
            _text=[
                line,
                *([f"Unknown: {unknown}."] if unknown else []),
                f"Split: {origin.description}.",
                *pretrained_note([pretrained]),
            ],
        )


@public
def evaluate(
    model: Location,
    *,
    pack: Location,
    split: str = "test",
    way: Way | None = None,
    shot: Count | None = None,
    queries: Count | None = None,
    episodes: TwoOrMore | None = None,
    seed: Index | None = None,
    repeats: Count | None = None,
    protocol: str | None = None,
    transductive: bool = False,
    unknown: bool = False,
    keep_known: Share | None = None,
    workspace: Location | None = None,
) -> EvaluateResult:
    """Measure a model's accuracy on a pack's classes, with its 95% interval.

    Args:
        model: A model folder, or a URI such as "models:/birds@champion".
        pack: What `pack` wrote: a folder, or an S3 URI.
        split: "train", "val" or "test".
        way, shot, queries, seed: Of the episodes. By default, as the model was validated.
            The way "all" is every class of the split.
        episodes: How many, 600 by default.
        repeats: Series of episodes, from successive seeds, which are pooled.
        protocol: A paper's queries, episodes and repeats, such as "lrpabn-1" or "ndpnet".
        transductive: Use each episode's batch statistics, and not the stored ones.
        unknown: Also measure how well it refuses strangers, from the split's other classes. A way
            that would leave none becomes two thirds of the classes, unless it is given as a number.
        keep_known: The share of known photographs that must then be accepted, 0.95 by default.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    if (part := SPELLINGS.get(split.lower())) is None:
        raise InputError(f"--split {split} must be train, val or test.")
    if keep_known and not unknown:
        raise InputError("--keep-known acts only with --unknown. Add that.")
    if unknown and transductive:
        raise InputError("A gallery scores each query alone. Give --unknown or --transductive.")
    tune_process_if_dedicated()
    work_dir = Workspace.at(workspace)
    data, loaded = (
        open_pack(os.fspath(pack), work_dir.cache),
        open_model(work_dir, os.fspath(model)),
    )
    task = training_record(loaded.card).task
    shot = shot or task.shot
    paper = str(Recipe.coerce("protocol", protocol or "none"))
    defaults = Testing(task.queries) if paper == "none" else PROTOCOLS[paper](shot).testing
    shape = episode_shape(way or task.way, shot, queries or defaults.queries, data, part)
    if unknown and not isinstance(way, int):
        shape = leaving_strangers(shape, data, part)
    with progress_bars() as progress:
        options: dict[str, Any] = {
            "episodes": episodes or defaults.episodes,
            "seed": task.eval_seed if seed is None else seed,
            "repeats": repeats or defaults.repeats,
            "cache": work_dir.cache,
            "progress": progress,
        }
        strangers = None
        if unknown:
            if not loaded.card.calibration:
                log.warning(
                    "The model has no calibration, so one is fitted on this pack's val split."
                )
                loaded = with_calibration(loaded, data, work_dir.cache, progress)
            keep = keep_known or KEEP_KNOWN
            strangers = score_unknown(loaded, data, part, shape, keep_known=keep, **options)
        score = evaluation.evaluate(loaded, data, part, shape, transductive=transductive, **options)
    return EvaluateResult.of(score, loaded.card, data, part, strangers)
