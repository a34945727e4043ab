"""`promote` and `rollback`."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from ...models.devices import cpu_only
from ..reporting.progress import progress_bars
from ..reporting.promotion import describe_champion, describe_promotion
from ..reporting.tables import pretrained_note
from ..search.resources import ClusterOptions
from ..search.seeds import SeedSummary, seeds_request
from ..tracking import promotion, versions
from ..tracking.gate import Comparison
from ..tracking.promotion import Promotion
from ..training.process import tune_process_if_dedicated
from ..training.scores import Score
from ..training.training_record import training_record
from ..workspace import Workspace
from .arguments import Amount, Location, SeedCount, location_text, public
from .result import Result, result_on_error
from .sweep_runner import run_and_show_sweep

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class _ChampionResult(Result):
    """A version that fewsweep did not register has only `model` and `version`."""

    model: str
    version: int
    sweep: str | None
    trial: int | None
    test_accuracy: float | None
    ci95: float | None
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


@dataclass(frozen=True, kw_only=True, repr=False)
class PromoteResult(_ChampionResult):
    """The champion afterwards, and the decision."""

    promoted: bool
    reason: str
    winner: int | None
    finalists: list[FinalistSummary]
    comparison: Comparison | None
    seeds: SeedSummary | None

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
            finalists=[
                FinalistSummary(each.trial, each.fresh.accuracy, each.fresh.ci95, each.pretrained)
                for each in decision.standings
            ],
            comparison=decision.comparison,
            seeds=seeds,
            _text=describe_promotion(outcome, seeds),
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class RollbackResult(_ChampionResult):
    replaced: int


@public
def promote(
    name: str,
    *,
    model: str | None = None,
    force: bool = False,
    seeds: SeedCount | None = None,
    pack: Location | None = None,
    storage: Location | None = None,
    address: str | None = None,
    gpus_per_trial: Amount | None = None,
    cpus_per_trial: Amount | None = None,
    workspace: Location | None = None,
) -> PromoteResult:
    """Make a sweep's best checkpoint the champion, if it beats the present one.

    Args:
        name: The sweep.
        model: The registered model. By default, the sweep's name.
        force: Promote the winner whatever the comparison says.
        seeds: Afterwards, train the winner's settings again under this many seeds.
        pack: The sweep's pack, if it has moved.
        storage: A shared path or an S3 URI, if the workspace does not know the sweep.
        address, gpus_per_trial, cpus_per_trial: For the seeds, as in `sweep`.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    work_dir = Workspace.at(workspace)
    cluster = ClusterOptions.of(address, cpus_per_trial, gpus_per_trial)
    tune_process_if_dedicated()
    with progress_bars() as progress, cpu_only(gpus_per_trial == 0):
        places = location_text(pack), location_text(storage)
        outcome = promotion.promote(work_dir, name, model, *places, force, progress)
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
    if not record.parameters and not record.recipe.tune_blocks:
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
def rollback(model: str, *, workspace: Location | None = None) -> RollbackResult:
    """Return to the champion before the present one.

    Args:
        model: The registered model.
        workspace: The default is $FEWSWEEP_WORKSPACE or ./fewsweep-workspace.
    """
    was, now = versions.rollback(Workspace.at(workspace), model)
    text = describe_champion(now, f"was version {was.number}, and is now")
    text += pretrained_note([now.pretrained])
    return RollbackResult(**_champion_fields(now), replaced=was.number, _text=text)
