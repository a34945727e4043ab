"""`evaluate`."""

import logging
import os
from dataclasses import dataclass
from typing import Annotated, Any, Self, cast

from ...models.calibration import KEEP_KNOWN
from ...models.checkpoint import Card
from ...models.devices import choose_device
from ...models.errors import InputError
from ..data.manifest import SplitOrigin
from ..data.names import SPELLINGS, Split
from ..data.pack import Pack
from ..data.transfer import open_pack
from ..deployment.calibration import with_calibration
from ..deployment.strangers import leaving_strangers, score_unknown
from ..model_lookup import open_model
from ..reporting.progress import progress_bars
from ..reporting.tables import marked, pretrained_note
from ..training import evaluation
from ..training.phases import Recipe
from ..training.process import tune_process_if_dedicated
from ..training.protocols import PROTOCOLS, Testing
from ..training.scores import Score, UnknownScore, scope_notes
from ..training.settings import Task, Way, episode_shape
from ..training.training_record import overlap, pretrained_of, training_record
from ..workspace import Workspace
from . import options as opt
from .arguments import public
from .options import Option
from .result import Result

log = logging.getLogger(__name__)

_OF_UNKNOWN = {"auroc", "auroc_ci95", "known_kept", "strangers_refused"}


@dataclass(frozen=True, kw_only=True, repr=False)
class EvaluateResult(Result):
    accuracy: float  # the mean over episodes
    interval: list[float]
    ci95: float
    grouped: bool
    way: int
    shot: int
    queries: int
    episodes: int
    transductive: bool
    split: Split
    split_origin: SplitOrigin  # where the split came from
    seen_classes: list[str]  # scored classes that the model was trained or chosen on
    seen_images: int  # how many of the split's files it was trained or chosen on
    digest: str
    pretrained: str | None
    auroc: float | None = None  # how well it tells strangers from known images; only with --unknown
    auroc_ci95: float | None = None  # half the width of the AUROC's 95% interval
    known_kept: float | None = None  # the share of known images that it accepted
    strangers_refused: float | None = None  # the share of strangers that it refused

    @classmethod
    def of(
        cls, score: Score, card: Card, pack: Pack, split: Split, unknown: UnknownScore | None
    ) -> Self:
        digest, origin = pack.manifest.digest, pack.manifest.split_origin
        seen = overlap(card, pack, split)
        pretrained = pretrained_of(card)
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
                *scope_notes([score]),
                *pretrained_note([pretrained]),
            ],
        )


@public
def evaluate(
    model: opt.Model,
    *,
    pack: opt.Pack,
    split: Annotated[str, Option("train, val or test.")] = "test",
    way: Annotated[
        int | str | None,
        Option("Classes in an episode. By default, as the model was validated.", "N|all"),
    ] = None,
    shot: Annotated[
        int | None,
        Option("Examples of each class. By default, as the model was validated.", "N", min=1),
    ] = None,
    queries: Annotated[
        int | None,
        Option("Queries of each class. By default, as the model was validated.", "N", min=1),
    ] = None,
    episodes: Annotated[
        int | None, Option("How many to score. By default 600.", "N", min=2)
    ] = None,
    seed: Annotated[
        int | None,
        Option("Seeds the episodes. By default, as the model was validated.", "N", min=0),
    ] = None,
    repeats: Annotated[
        int | None, Option("Series of episodes to pool, from successive seeds.", "N", min=1)
    ] = None,
    protocol: Annotated[
        str | None,
        Option("Take a paper's queries, episodes and repeats, such as ndpnet's.", "NAME"),
    ] = None,
    transductive: Annotated[
        bool, Option("Use each episode's batch statistics, and not the stored ones.")
    ] = False,
    unknown: Annotated[
        bool, Option("Also measure how well it refuses the split's other classes.")
    ] = False,
    keep_known: opt.KeepKnown = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> EvaluateResult:
    """Measure a model's accuracy on a pack's classes."""
    if (part := SPELLINGS.get(split.lower())) is None:
        raise InputError(f"--split {split} must be train, val or test.")
    asked = Task.coerce("way", way) if way is not None else None
    if keep_known and not unknown:
        raise InputError("--keep-known acts only with --unknown. Add that.")
    if unknown and transductive:
        raise InputError("A gallery scores each query alone. Give --unknown or --transductive.")
    tune_process_if_dedicated()
    work_dir = Workspace.at(workspace)
    data = open_pack(os.fspath(pack), work_dir.cache)
    loaded = open_model(work_dir, os.fspath(model), choose_device(device))
    task = training_record(loaded.card).task
    shot = shot or task.shot
    paper = str(Recipe.coerce("protocol", protocol or "none"))
    defaults = Testing(task.queries) if paper == "none" else PROTOCOLS[paper](shot).testing
    shape = episode_shape(
        cast(Way, asked or task.way), shot, queries or defaults.queries, data, part
    )
    if unknown and not isinstance(asked, int):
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
    if part == "test":
        work_dir.note_test_score(data.manifest.digest, "evaluate")
    return EvaluateResult.of(score, loaded.card, data, part, strangers)
