"""Tune's ASHA, with rungs for each method that can be rebuilt from the study."""

from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from ..training.results import kept
from .records import TrialRecord

_EIGHTHS = 8


def _rungs() -> ASHAScheduler:
    """At 1/8, 1/4 and 1/2 of a trial's episodes, the worse half is stopped."""
    return ASHAScheduler(
        time_attr="eighths",
        metric="accuracy",
        mode="max",
        grace_period=1,
        reduction_factor=2,
        max_t=_EIGHTHS - 1,
        stop_last_trials=False,
    )


class Pruner:
    """Methods learn at different speeds, so a trial competes only with its own method's, on the
    same pretrained encoder or on none.
    """

    def __init__(self) -> None:
        self._methods: dict[tuple[str, str | None], ASHAScheduler] = defaultdict(_rungs)

    def replay(self, trial: TrialRecord) -> None:
        """Put back on the rungs what a trial scored in an earlier launch."""
        for seen in range(1, len(trial.history) + 1):
            self.should_stop(trial.model_copy(update={"history": trial.history[:seen]}))

    def should_stop(self, trial: TrialRecord) -> bool:
        """Enter the trial's latest evaluation. Defaults set the bar, and are never stopped."""
        rungs = self._methods[trial.method, trial.pretrained]
        # ASHA needs only an id, and ours outlives the launch that Tune's belongs to.
        entrant: Any = SimpleNamespace(trial_id=trial.number)
        controller: Any = None
        result = {
            "eighths": _EIGHTHS * trial.episodes / trial.budget,
            "accuracy": kept(trial.history).score.accuracy,
        }
        rungs.on_trial_add(controller, entrant)
        stop = rungs.on_trial_result(controller, entrant, result) == ASHAScheduler.STOP
        return stop and not trial.is_default
