"""What `--json` prints. These fields are public."""

from typing import TYPE_CHECKING, Any

from ..search.records import Sweep, TrialRecord
from ..training.results import Score

if TYPE_CHECKING:
    from ..data.pack import Pack
    from ..search.seeds import Spread
    from ..tracking.promotion import Promotion
    from ..tracking.versions import Version
    from .report.writing import Report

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
        "counts": {
            n: dict(zip(s.classes, s.counts, strict=True)) for n, s in manifest.splits.items()
        },
        "audit": manifest.audit.model_dump() if manifest.audit else None,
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
        "pretrained": trial.pretrained,
        "val_accuracy": trial.val_accuracy,
        "ci95": trial.score.ci95 if trial.score else None,
        "episodes_trained": sweep.running.get(trial.number, trial.episodes),
        "running": trial.number in sweep.running,
        "reason": trial.reason,
        "traceback": trial.traceback,
    }


def champion_document(version: "Version") -> Document:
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


def promotion_document(promotion: "Promotion", spread: "Spread | None") -> Document:
    decision = promotion.decision
    return {
        **champion_document(promotion.champion),
        "promoted": decision.moves,
        "reason": decision.reason,
        "winner": decision.winner.trial.number if decision.winner else None,
        "finalists": [
            {
                "trial": each.trial,
                "val_accuracy": each.fresh.accuracy,
                "ci95": each.fresh.ci95,
                "pretrained": each.pretrained,
            }
            for each in decision.standings
        ],
        "comparison": decision.comparison.model_dump() if decision.comparison else None,
        "seeds": spread.model_dump() if spread else None,
    }


def report_document(report: "Report") -> Document:
    return {
        "report": str(report.page),
        "files": list(map(str, report.files)),
        "test": [
            {
                "sweep": result.sweep.name,
                "trial": result.trial.number,
                "method": result.trial.method,
                "pretrained": result.trial.pretrained,
                **result.test.model_dump(),
                "digest": result.pack.manifest.digest,
            }
            for result in report.results
        ],
    }
