"""A sweep's best few checkpoints, and whether the champion can be compared with them."""

from dataclasses import dataclass
from pathlib import Path

from ...models.checkpoint import Card, Model, load_model
from ...models.errors import InputError, listing
from ..data.pack import Pack
from ..search.records import Sweep, TrialRecord
from ..search.retrieval import copy_checkpoint
from ..search.stored import read_sweep
from ..training.overlap import overlap
from ..training.runtime import best_device
from ..training.state import training_record
from ..workspace import Workspace
from .gate import FINALISTS


@dataclass(frozen=True)
class Finalist:
    trial: TrialRecord
    folder: Path
    model: Model


def fetch_finalists(
    workspace: Workspace, name: str, storage: str | None, scratch: Path
) -> tuple[Sweep, list[Finalist]]:
    """Best first. A live driver may replace one, and remove it, between the two reads."""
    lost = None
    while (sweep := read_sweep(workspace, name, storage)).best:
        trials = sweep.ranking[: min(FINALISTS, sweep.record.keep)]
        folders = {trial.number: scratch / str(trial.number) for trial in trials}
        here = [t for t in trials if copy_checkpoint(workspace, sweep, t.number, folders[t.number])]
        missing = [trial for trial in trials if trial not in here]
        if missing and missing != lost:
            lost = missing
            continue
        # A later one may be gone for good, since an earlier launch kept fewer.
        if trials[0] in missing:
            raise InputError(
                f"The checkpoint of trial {trials[0].number}, the best of {name!r}, is missing "
                f"from {sweep.record.storage or workspace.root}. Restore its folder."
            )
        return sweep, [_finalist(trial, folders[trial.number]) for trial in here]
    raise InputError(
        f"The sweep {name!r} has no complete trial to promote. See `fewsweep status {name}`, and "
        "run the sweep further."
    )


def _finalist(trial: TrialRecord, folder: Path) -> Finalist:
    try:
        return Finalist(trial, folder, load_model(folder, best_device()))
    except InputError as error:
        problem = str(error).replace(f"{folder}/", "")
        raise InputError(
            f"The checkpoint of trial {trial.number} does not load: {problem}"
        ) from None


def why_incomparable(challenger: Card, champion: Card, pack: Pack) -> str | None:
    """Why scoring both on the pack's validation classes would mean nothing, if it would."""
    ours, theirs = (training_record(card).recipe for card in (challenger, champion))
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
    # The challenger cannot have: no class or file is in two splits of its own pack.
    seen = overlap(champion, pack, "val")
    if seen.classes:
        return f"the champion trained on the validation classes {listing(seen.classes, 3)}"
    if seen.images:
        return f"the champion trained on {seen.images:,} of the validation images"
    return None
