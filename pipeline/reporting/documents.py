"""What `--json` prints. These fields are public."""

from typing import TYPE_CHECKING, Any

from ..search.records import Sweep, TrialRecord

if TYPE_CHECKING:
    from ..data.pack import Pack
    from ..tracking.promotion import Promotion

Document = dict[str, Any]


def pack_document(pack: "Pack") -> Document:
    manifest = pack.manifest
    return {
        "pack": str(pack.folder),
        "images": manifest.images,
        "classes": manifest.classes,
        "digest": manifest.digest,
        "splits": {name: split.classes for name, split in manifest.splits.items()},
        "layout": manifest.layout,
        "split_origin": manifest.split_origin.model_dump(),
        "left_out": manifest.left_out,
    }


def sweep_document(sweep: Sweep) -> Document:
    return {
        "name": sweep.name,
        "digest": sweep.record.pack_digest,
        "live": None if sweep.is_unsure else sweep.driver is not None,
        "target": sweep.record.target,
        "storage": sweep.record.storage,
        "trials": [_trial_document(sweep, trial) for trial in sweep.trials],
        "best": sweep.best.number if sweep.best else None,
    }


def _trial_document(sweep: Sweep, trial: TrialRecord) -> Document:
    return {
        "number": trial.number,
        "state": trial.state,
        "params": trial.params,
        "val_accuracy": trial.val_accuracy,
        "ci95": trial.score.ci95 if trial.score else None,
        "episodes_trained": sweep.running.get(trial.number, trial.episodes),
        "running": trial.number in sweep.running,
        "reason": trial.reason,
        "traceback": trial.traceback,
    }


def promotion_document(promotion: "Promotion") -> Document:
    return {
        "model": promotion.model,
        "version": promotion.version,
        "promoted": promotion.promoted,
        "trial": promotion.trial.number,
        "test_accuracy": promotion.test.accuracy,
        **promotion.test.model_dump(exclude={"accuracy"}),
        "digest": promotion.pack_digest,
    }
