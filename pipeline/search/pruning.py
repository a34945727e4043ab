"""Tune's ASHA, with rungs for each method that can be rebuilt from the study."""

from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from ..training.results import kept
from .records import TrialRecord

_EIGHTHS = 8


def _rungs(power: int) -> ASHAScheduler:
    """At 1/8, 1/4 and 1/2 of a trial's episodes, all but the best 1 in 2 ** `power` are stopped.

    ASHA has one factor for that share and for the rungs' spacing, so it gets a power of our time.
    """
    return ASHAScheduler(
        time_attr="time",
        metric="accuracy",
        mode="max",
        grace_period=1,
        reduction_factor=2**power,
        max_t=_EIGHTHS**power - 1,
        stop_last_trials=False,
    )


class Pruner:
    """Methods learn at different speeds, so a trial competes only with its own method's, on the
    same pretrained encoder or on none.
    """

    def __init__(self, is_strict: bool) -> None:
        self._power = 2 if is_strict else 1
        self._methods: dict[tuple[str, str | None], ASHAScheduler] = defaultdict(
            lambda: _rungs(self._power)
        )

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
            "time": (_EIGHTHS * trial.episodes / trial.budget) ** self._power,
            "accuracy": kept(trial.history).score.accuracy,
        }
        rungs.on_trial_add(controller, entrant)
        stop = rungs.on_trial_result(controller, entrant, result) == ASHAScheduler.STOP
        return stop and not trial.is_default
