"""A sweep's best few checkpoints, and whether the champion can be compared with them."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch

from ...models.checkpoint import Card, Model
from ...models.errors import Damaged, InputError, listing
from ..data.pack import Pack
from ..search.lookup import read_sweep
from ..search.records import Sweep, TrialRecord
from ..search.retrieval import NotKept, fetch_checkpoint
from ..training.data_overlap import overlap
from ..training.training_record import training_record
from ..workspace import Workspace
from .gate import FINALISTS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finalist:
    trial: TrialRecord
    folder: Path
    model: Model


def fetch_finalists(
    workspace: Workspace, name: str, storage: str | None, scratch: Path, device: torch.device
) -> tuple[Sweep, list[Finalist]]:
    """Copy the best trials' checkpoints, best first. Those that are damaged are passed over.

    A live driver may delete one after the study is read, and the study is then read again.
    """
    lost: list[int] = []
    while (sweep := read_sweep(workspace, name, storage)).best:
        finalists, faults = [], {}
        for trial in sweep.ranking[: min(FINALISTS, sweep.record.keep)]:
            folder = scratch / str(trial.number)
            try:
                model = fetch_checkpoint(workspace, sweep, trial.number, folder, device)
                finalists.append(Finalist(trial, folder, model))
            except Damaged as error:
                faults[trial.number] = error
        missing = [number for number, error in faults.items() if isinstance(error, NotKept)]
        if missing and missing != lost:
            lost = missing
            continue
        if not finalists:
            raise InputError(
                f"No finalist of {name!r} has a checkpoint to promote. Restore them, or run the "
                f"sweep further. {' '.join(map(str, faults.values()))}"
            )
        for number, fault in faults.items():
            log.warning("Trial %d is passed over. %s", number, fault)
        return sweep, finalists
    raise InputError(
        f"The sweep {name!r} has no complete trial to promote. See `fewsweep status {name}`, and "
        "run the sweep further."
    )


def why_incomparable(challenger: Card, champion: Card, pack: Pack) -> str | None:
    """Say why the two models cannot be compared on the pack's validation classes, if so."""
    ours, theirs = (training_record(card).task for card in (challenger, champion))
    if (ours.way, ours.shot) != (theirs.way, theirs.shot):
        return (
            f"the champion was chosen for {theirs.way}-way {theirs.shot}-shot episodes, and these "
            f"trials for {ours.way}-way {ours.shot}-shot"
        )
    if champion.preprocessing.crop != pack.manifest.crop:
        cropped = "champion's" if champion.preprocessing.crop else "sweep's"
        return f"only the {cropped} images were packed with --crop"
    if champion.preprocessing.size > pack.manifest.size:
        return (
            f"the champion takes {champion.preprocessing.size} px images, and this pack's are "
            f"{pack.manifest.size} px"
        )
    # Only the champion needs this check: the challenger's own pack has disjoint splits.
    seen = overlap(champion, pack, "val")
    if seen.classes:
        return f"the champion trained on the validation classes {listing(seen.classes, 3)}"
    if seen.images:
        return f"the champion trained on {seen.images:,} of the validation images"
    return None
