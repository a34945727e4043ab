"""Tune's ASHA, with rungs for each method that can be rebuilt from the study."""

from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from ...training.scores import best_evaluation
from .records import TrialRecord

_EIGHTHS = 8


def _rungs(power: int) -> ASHAScheduler:
    """Rungs at 1/8, 1/4 and 1/2 of a trial's budget, each passed by the best 1 in 2 ** `power`.

    ASHA's `reduction_factor` sets both the share that passes and the ratio between rungs. To keep
    the rungs in place at a factor of 4, `Pruner` reports the square of a trial's progress as time.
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
    """Compares a trial only with trials of the same method and pretrained encoder, because
    methods learn at different speeds.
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
        """Record the trial's latest evaluation, and say whether it is behind."""
        rungs = self._methods[trial.method, trial.pretrained]
        # ASHA reads only `trial_id`. Our number stays the same across launches, unlike Tune's id.
        tune_trial: Any = SimpleNamespace(trial_id=trial.number)
        controller: Any = None
        result = {
            "time": (_EIGHTHS * trial.share) ** self._power,
            "accuracy": best_evaluation(trial.history).score.accuracy,
        }
        rungs.on_trial_add(controller, tune_trial)
        return rungs.on_trial_result(controller, tune_trial, result) == ASHAScheduler.STOP
