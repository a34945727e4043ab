"""The training loop of one trial."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import torch

from ...models.network import Network
from ..data.progress import Stage
from .checkpointer import Checkpointer
from .phases.base import Phase
from .scores import Evaluation
from .scoring import Diverged
from .training_record import TrainingRecord
from .validation import Validator

# How often the loop reads the loss and yields. Reading it makes the host wait for a GPU.
_UPDATE_SECONDS = 1.0


class TrainingUpdate(NamedTuple):
    episodes: int
    evaluation: Evaluation | None = None


class Trainer:
    """The loop that runs the phases in order, and validates and saves every `eval_every` episodes.

    All randomness is a function of the seed and the episode's number, so a trial that resumes
    ends as an undisturbed one does. `build_trainer` makes one from a trial's configuration.
    """

    def __init__(
        self,
        network: Network,
        phases: Sequence[Phase],
        validator: Validator,
        checkpointer: Checkpointer,
    ) -> None:
        self.network, self.phases = network, phases
        self.validator, self._checkpointer = validator, checkpointer
        self._is_prepared = False
        history = self.record.history
        self._prepare_seconds = history[-1].prepare_seconds if history else 0.0

    @property
    def record(self) -> TrainingRecord:
        return self._checkpointer.record

    @property
    def damage(self) -> str | None:
        return self._checkpointer.damage

    def prepare(self) -> Iterator[Stage]:
        """Do the work before the first episode. `run` does it too, but shows no progress."""
        if not self._is_prepared and not self.record.finished:
            began = time.perf_counter()
            for phase in self.phases:
                yield from phase.prepare()
            self._prepare_seconds += time.perf_counter() - began
        self._is_prepared = True

    def run(self) -> Iterator[TrainingUpdate]:
        """Yield the evaluations made before a resume, then train and yield as it goes."""
        record = self.record
        deque(self.prepare(), maxlen=0)
        yield from [TrainingUpdate(each.episodes, each) for each in record.history]
        start, done = 0, self._checkpointer.resumed_episodes  # `start` is the phase's
        for phase in self.phases:
            end = start + phase.episodes
            if done <= start:
                phase.begin()
            elif done < end:
                phase.load_state(self._checkpointer.resumed_phase_state)
            while done < end:
                stop = min(done + self._evaluation_interval(phase), end)
                loss, seconds = yield from self._train(phase, start, done, stop)
                done = stop
                # If the state was lost, the evaluations up to there are made already.
                if done > record.episodes:
                    evaluation = self.validator.evaluate(
                        done, loss, seconds, self._prepare_seconds, record.history
                    )
                    self._checkpointer.save(evaluation, phase.state())
                    yield TrainingUpdate(done, evaluation)
            start = end

    def _evaluation_interval(self, phase: Phase) -> int:
        """Round `eval_every` up to whole steps, so that evaluating never changes the training."""
        per_step = phase.episodes_per_step
        return math.ceil(self.record.recipe.eval_every / per_step) * per_step

    def _train(
        self, phase: Phase, phase_start: int, first: int, stop: int
    ) -> Generator[TrainingUpdate, None, tuple[float, float]]:
        """Train from episode `first` to `stop`, and return the mean loss and the seconds."""
        done = first
        total_loss, seconds = torch.zeros((), device=self.network.device), 0.0
        self.network.train()
        while True:
            began = time.perf_counter()
            while done < stop and time.perf_counter() - began < _UPDATE_SECONDS:
                after = min(done + phase.episodes_per_step, stop)
                total_loss += phase.step(range(done - phase_start, after - phase_start))
                done = after
            mean_loss = total_loss.item() / (done - first)
            seconds += time.perf_counter() - began
            if not math.isfinite(mean_loss):
                raise Diverged(f"The loss diverged by episode {done:,}. Try a lower lr.")
            if done == stop:
                return mean_loss, seconds
            yield TrainingUpdate(done)
