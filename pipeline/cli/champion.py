"""`promote`, `rollback` and `export`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ..workspace import DEFAULT_WORKSPACE, Workspace, local_path
from . import options as opt
from .output import errors, show
from .sweeping import resumable, watch_sweep

if TYPE_CHECKING:
    from ..search.cluster import ClusterOptions
    from ..search.seeds import Spread
    from ..tracking.promotion import Promotion

log = logging.getLogger(__name__)


def promote(
    name: Annotated[str, Argument(help="The sweep.")],
    model: opt.ModelName = None,
    force: opt.Force = False,
    seeds: opt.Seeds = None,
    pack: Annotated[str | None, Option(help="The sweep's pack, if it has moved.")] = None,
    storage: opt.Storage = None,
    address: opt.Address = None,
    gpus_per_trial: opt.GpusPerTrial = None,
    cpus_per_trial: opt.CpusPerTrial = None,
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Make a sweep's best checkpoint the champion, if it beats the present one."""
    from ..reporting.documents import promotion_document
    from ..reporting.promotion import describe_promotion
    from ..search.cluster import ClusterOptions

    home, cluster = Workspace(workspace), ClusterOptions(address, cpus_per_trial, gpus_per_trial)
    result = watch_promotion(home, name, model, force, pack, storage)
    spread = None
    try:
        spread = train_seeds(home, result, seeds, cluster)
    finally:  # the decision stands, whatever becomes of the seeds
        show(as_json, promotion_document(result, spread), *describe_promotion(result, spread))


def watch_promotion(
    workspace: Workspace,
    name: str,
    model: str | None,
    force: bool,
    pack: str | None = None,
    storage: str | None = None,
) -> "Promotion":
    from ..reporting.progress import progress_bars
    from ..tracking import promotion
    from ..training.runtime import tune_process

    tune_process()
    with progress_bars(errors()) as progress:
        return promotion.promote(workspace, name, model, pack, storage, force, progress)


def train_seeds(
    workspace: Workspace, result: "Promotion", seeds: int | None, cluster: "ClusterOptions"
) -> "Spread | None":
    """After the decision, in which they have no part."""
    from ..search.seeds import Spread, seeds_aim
    from ..tracking.versions import changing
    from ..training.state import training_record

    if not seeds:
        return None
    if (winner := result.decision.winner) is None:
        log.warning("No winner was picked, so no seeds are trained.")
        return None
    if not training_record(winner.model.card).parameters:
        log.warning("The winner has no weights to train, so no seed would change its score.")
        return None
    log.warning("%s Its settings are now trained under %d seeds.", result.decision.reason, seeds)
    aim = seeds_aim(result.sweep, winner.trial, str(result.pack.folder), seeds)
    with resumable():
        spread = Spread.of(watch_sweep(workspace, aim, result.pack, cluster, None), seeds)
    if result.is_winner:
        with changing(workspace, result.champion.model) as versions:
            versions.tag(result.champion, "fewsweep.seeds", spread.model_dump_json())
    return spread


def rollback(
    model: Annotated[str, Argument(metavar="MODEL_NAME", help="The registered model.")],
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Return to the champion before the present one."""
    from ..reporting.documents import champion_document
    from ..reporting.promotion import describe_champion
    from ..reporting.tables import pretrained_note
    from ..tracking import versions

    was, now = versions.rollback(Workspace(workspace), model)
    show(
        as_json,
        {**champion_document(now), "replaced": was.number},
        *describe_champion(now, f"was version {was.number}, and is now"),
        *pretrained_note([now.pretrained]),
    )


def export(
    model: opt.ModelReference,
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to write.")],
    workspace: opt.WorkspacePath = DEFAULT_WORKSPACE,
    as_json: opt.Json = False,
) -> None:
    """Write a model as a folder that MLflow loads and serves without fewsweep."""
    from ..tracking import bundle
    from ..tracking.registry import model_folder

    target = local_path(folder)
    with model_folder(Workspace(workspace), model) as source:
        bundle.export(source, target)
    show(
        as_json, {"model": str(target)}, f"Exported to {target}. Its README.md is the model's card."
    )
