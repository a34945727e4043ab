"""`promote` and `rollback`."""

import logging
from dataclasses import dataclass
from typing import Annotated, Any, Self, Unpack

from ...models.devices import choose_device
from ..deployment.model_card import FinalistScores, PairedGain
from ..reporting.progress import progress_bars
from ..reporting.promotion import describe_champion, describe_promotion
from ..reporting.tables import pretrained_note
from ..search.resources import ClusterOptions
from ..search.seeds import SeedSummary, seeds_request
from ..tracking import promotion, versions
from ..tracking.promotion import Promotion
from ..training.process import tune_process_if_dedicated
from ..training.scores import Score, scope_notes
from ..training.training_record import training_record
from ..workspace import Workspace
from . import options as opt
from .arguments import location_text, public
from .options import Option
from .result import Result, result_on_error
from .sweep import cluster_options, run_and_show_sweep

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class _ChampionResult(Result):
    """A version that fewsweep did not register has only `model` and `version`."""

    model: str  # the registered model
    version: int  # the champion's version, after this call
    sweep: str | None  # the champion's sweep, or null if fewsweep did not register it
    trial: int | None  # the champion's trial
    test_accuracy: float | None  # the champion's accuracy on the test classes
    interval: list[float] | None
    ci95: float | None
    grouped: bool | None
    way: int | None
    shot: int | None
    queries: int | None
    episodes: int | None
    transductive: bool | None
    digest: str | None
    pretrained: str | None


def _champion_fields(version: versions.Version) -> dict[str, Any]:
    test = version.test.model_dump() if version.test else dict.fromkeys(Score.model_fields)
    return {
        "model": version.model,
        "version": version.number,
        "sweep": version.sweep,
        "trial": version.trial,
        "test_accuracy": test.pop("accuracy"),
        **test,
        "digest": version.pack_digest,
        "pretrained": version.pretrained,
    }


@dataclass(frozen=True)
class FinalistSummary:
    trial: int
    val_accuracy: float
    ci95: float
    pretrained: str | None
    by_shot: dict[str, float]  # its accuracy at the sweep's shot, and with more examples

    @classmethod
    def of(cls, scores: FinalistScores) -> Self:
        fresh = scores.fresh
        by_shot = {str(each.shot): each.accuracy for each in (fresh, scores.more_examples) if each}
        return cls(scores.trial, fresh.accuracy, fresh.ci95, scores.pretrained, by_shot)


@dataclass(frozen=True, kw_only=True, repr=False)
class PromoteResult(_ChampionResult):
    """The champion afterwards, and the decision."""

    promoted: bool  # whether this call changed the champion
    reason: str  # why it did or did not
    winner: int | None  # the best finalist's trial
    finalists: list[FinalistSummary]  # the best trials, scored on fresh validation episodes
    comparison: PairedGain | None  # the winner's gain over the earlier champion, with its interval
    seeds: SeedSummary | None  # the winner's settings under other seeds, with --seeds

    @classmethod
    def of(cls, outcome: Promotion, seeds: SeedSummary | None = None) -> Self:
        decision, champion = outcome.decision, _champion_fields(outcome.champion)
        if outcome.is_winner and decision.winner and decision.winner.model.card.pretrained:
            # As its finalist names it. The registry has only the last part of a folder's path.
            champion["pretrained"] = decision.winner.model.card.pretrained.name
        return cls(
            **champion,
            promoted=decision.moves,
            reason=decision.reason,
            winner=decision.winner.trial.number if decision.winner else None,
            finalists=list(map(FinalistSummary.of, decision.standings)),
            comparison=decision.comparison,
            seeds=seeds,
            _text=describe_promotion(outcome, seeds),
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class RollbackResult(_ChampionResult):
    replaced: int  # the version that was the champion before this call


@public
def promote(
    name: Annotated[str, Option("The sweep.")],
    *,
    pack: Annotated[
        opt.Location | None, Option("The sweep's pack, if it has moved.", "PACK")
    ] = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
    **options: Unpack[opt.Promoting],
) -> PromoteResult:
    """Make a sweep's best checkpoint the champion, if it beats the present one."""
    work_dir = Workspace.at(workspace)
    cluster, seeds = cluster_options(options, device), options["seeds"]
    chosen = choose_device(device or ("cpu" if cluster.gpus_per_trial == 0 else None))
    tune_process_if_dedicated()
    places = location_text(pack), location_text(options["storage"])
    with progress_bars() as progress:
        outcome = promotion.promote(
            work_dir, name, options["model"], *places, options["force"], chosen, progress
        )
    # The decision stands, whatever becomes of the seeds.
    with result_on_error(lambda _: PromoteResult.of(outcome)):
        summary = _train_seeds(work_dir, outcome, seeds, cluster) if seeds else None
    return PromoteResult.of(outcome, summary)


def _train_seeds(
    workspace: Workspace, outcome: Promotion, count: int, cluster: ClusterOptions
) -> SeedSummary | None:
    if (winner := outcome.decision.winner) is None:
        log.warning("No winner was picked, so no seeds are trained.")
        return None
    record = training_record(winner.model.card)
    if not record.parameters and not record.recipe.fine_tunes:
        log.warning("The winner has no weights to train, so no seed would change its score.")
        return None
    log.warning("%s Its settings are now trained under %d seeds.", outcome.decision.reason, count)
    request = seeds_request(
        outcome.sweep,
        winner.trial,
        winner.model.card.pretrained,
        str(outcome.pack.folder),
        count,
        cluster,
    )
    summary = SeedSummary.of(run_and_show_sweep(workspace, request), count)
    if outcome.is_winner:
        with versions.locked_registry(workspace, outcome.champion.model) as registry:
            registry.tag(outcome.champion, "fewsweep.seeds", summary.model_dump_json())
    return summary


@public
def rollback(
    model: Annotated[str, Option("The registered model.", "MODEL_NAME")],
    *,
    workspace: opt.Workspace = None,
) -> RollbackResult:
    """Return to the champion before the present one."""
    was, now = versions.rollback(Workspace.at(workspace), model)
    text = describe_champion(now, f"was version {was.number}, and is now")
    text += scope_notes([now.test]) + pretrained_note([now.pretrained])
    return RollbackResult(**_champion_fields(now), replaced=was.number, _text=text)
