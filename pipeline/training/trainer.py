"""One trial: assembling its parts, and the loop that trains and validates it."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch

from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ...models.probes import builds_own_encoder, loads_weights
from ..data.augment import build_augmentation
from ..data.episodes import Episodes
from ..data.names import Split
from ..data.pack import Pack, SplitRows
from ..data.progress import ProgressCallback, Stage, no_progress
from ..data.sampling import EpisodeShape, Indices
from ..data.storage import Files
from .batches import BatchLoader
from .checkpointer import Checkpointer, pinned_by_folder
from .config import TrialConfig
from .earlier_encoder import load_earlier_encoder
from .encoder_store import EncoderStore
from .features import network_inputs, pack_preprocessing
from .phases.base import Phase, TrialParts
from .scores import Evaluation
from .scoring import Diverged, EpisodeResults, class_accuracies, score_episodes
from .training_record import TrainingRecord, brings_other_data, fingerprints, training_record

# How often the loop reads the loss and yields. Reading it makes the host wait for a GPU.
_UPDATE_SECONDS = 1.0


@dataclass(frozen=True)
class Validator:
    network: Network
    preprocessing: Preprocessing
    load_images: Callable[[], SplitRows]
    pack: Pack
    episodes: Indices
    shape: EpisodeShape
    progress: ProgressCallback = no_progress
    loads_weights: bool = False

    @cached_property
    def images(self) -> SplitRows:
        return self.load_images()

    def score(self) -> EpisodeResults:
        return score_episodes(
            self.network, self.preprocessing, self.images, self.episodes, self.shape, self.progress
        )

    def evaluate(
        self,
        episodes: int,
        loss: float,
        seconds: float,
        prepare_seconds: float,
        history: Sequence[Evaluation],
    ) -> Evaluation:
        """Make the next point of `history`. `loss` and `seconds` are since its last point."""
        began, results = time.perf_counter(), self.score()
        sizes = self.pack.manifest.splits["val"].counts
        by_class = class_accuracies(results.hits, self.episodes, self.shape, sizes)
        curves = self.network.head.curves()
        trained_before = history[-1].train_seconds if history else 0.0
        scored_before = history[-1].score_seconds if history else 0.0
        return Evaluation(
            episodes=episodes,
            score=results.score(self.pack, "val"),
            temperature=results.temperature(),
            loads_weights=self.loads_weights,
            by_class=tuple(by_class.round(4).tolist()),
            train_loss=loss,
            train_seconds=trained_before + seconds,
            score_seconds=scored_before + time.perf_counter() - began,
            prepare_seconds=prepare_seconds,
            time=time.time(),
            # JSON cannot store a value that is not finite.
            curves={name: float(value) for name, value in curves.items() if math.isfinite(value)},
        )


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
                if not (phase.is_in_weights and self._checkpointer.resumed_episodes):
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


def build_trainer(
    config: TrialConfig,
    pack: Pack,
    folder: Files,
    cache: Path,
    device: torch.device,
    progress: ProgressCallback = no_progress,
    encoder_folder: Path | None = None,
    keep_last: bool = False,
) -> Trainer:
    """Assemble a trainer that saves into `folder`, and resumes from what that holds."""
    task, recipe, manifest = config.task, config.recipe, pack.manifest
    train, val = manifest.splits["train"], manifest.splits["val"]
    preprocessing = pack_preprocessing(pack, recipe.eval_view)
    torch.manual_seed(recipe.seed)
    pinned = pinned_by_folder(config, folder).pinned
    network = Network(config.method, manifest.size, pinned, encoder_folder).to(device)

    def inputs(split: Split) -> Callable[[], SplitRows]:
        load = partial(network_inputs, network, preprocessing, pack, split, cache, progress)
        if recipe.fine_tunes:  # the features must wait for the fine-tuned encoder
            return load
        rows = load()
        return lambda: rows

    loader = BatchLoader(
        inputs("train"),
        train.counts,
        Episodes(pack.grouped_as(None), "train", recipe.shape, recipe.seed, cache),
        build_augmentation(recipe.augment, preprocessing),
        recipe.seed,
        device,
    )
    shape = task.shape(pack, "val")
    validator = Validator(
        network,
        preprocessing,
        inputs("val"),
        pack,
        Episodes(pack, "val", shape, task.eval_seed, cache).first(task.val_episodes),
        shape,
        progress,
        builds_own_encoder(type(config.method))
        and (bool(network.pretrained) or loads_weights(config.method)),
    )
    encoder = network.pretrained
    store = EncoderStore(encoder, preprocessing, pack, cache, device) if encoder else None
    parts = TrialParts(config, network, loader, store, manifest.digest, cache)
    phases = [phase(parts) for phase in recipe.phases]
    record = TrainingRecord(
        settings=config.shared(),
        pack_digest=manifest.digest,
        grouping=manifest.grouping,
        train_classes=train.classes,
        val_classes=val.classes,
        parameters=network.parameter_count(),
        history=[],
        train_images=fingerprints(pack, "train"),
        val_images=fingerprints(pack, "val"),
    )
    checkpointer = Checkpointer(folder, config, network, preprocessing, record, keep_last)
    checkpointer.resume()
    if not checkpointer.resumed_episodes and (earlier := load_earlier_encoder(config, network)):
        checkpointer.record.inherited = training_record(earlier).seen
        if brings_other_data(earlier, pack):
            validator = replace(validator, loads_weights=True)
    return Trainer(network, phases, validator, checkpointer)
