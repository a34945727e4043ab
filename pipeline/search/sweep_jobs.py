"""An open sweep's driver, as a source of jobs for the pool."""

from collections.abc import Callable

from ...search_spaces.points import runtime_settings
from .driver import Driver
from .opening import OpenSweep
from .ray_tune.messages import TrialJob
from .ray_tune.resources import TrialResources


class SweepJobs(Driver):
    def __init__(
        self, sweep: OpenSweep, resources: TrialResources, on_close: Callable[[], object]
    ) -> None:
        super().__init__(sweep.study, sweep.show, sweep.sync.lease.holder)
        self._sweep, self._resources, self._on_close = sweep, resources, on_close

    def next_job(self) -> TrialJob | None:
        if (trial := self.next_trial()) is None:
            return None
        space = self._sweep.study.record.space
        return TrialJob(
            number=trial.number,
            params=trial.params | runtime_settings(space, trial.method),
            code=space.code.get(trial.method),
            encoders=space.encoders,
            tuned_depths=space.tuned_depths,
            resources=self._resources,
            requirements=self._sweep.requirements,
            cache=self._sweep.cache,
        )

    def close(self) -> None:
        self._on_close()
