"""Training one trial, in a folder that it can resume from."""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...models.checkpoint import CARD, Card, model_files, plain_copy
from ...models.errors import InputError
from ...models.files import parse_versioned
from ...models.network import Network
from ...models.preprocessing import Preprocessing, View
from ...models.pretrained.names import USUAL_SIZE
from ...models.settings import Value
from ..data import plan
from ..data.episodes import Episodes, require_fit, warn_of_small_classes
from ..data.pack import Pack
from ..data.storage import Files
from .by_class import class_accuracies
from .config import Recipe, TrialConfig
from .evaluation import Diverged, Outcome, score_episodes
from .features import network_inputs
from .feed import Feed
from .overlap import fingerprints
from .results import Evaluation, kept
from .state import (
    STATE,
    ResumeState,
    TrainingRecord,
    optimiser_tensors,
    parse_state,
    restore_optimiser,
    training_record,
)
from .step import Step

log = logging.getLogger(__name__)

# How often the loop reads the loss and gives way to its caller.
_PAUSE_SECONDS = 1.0


class Progress(NamedTuple):
    episodes: int
    evaluation: Evaluation | None = None


def check_episodes(pack: Pack, recipe: Recipe, *, warn: bool = True) -> None:
    """Refuse episodes that the pack cannot fill, and name the classes that they leave out."""
    require_fit(pack, "val", recipe.scoring_shape)
    require_fit(pack, "train", recipe.training_shape, prefix="train_")
    if warn:
        warn_of_small_classes(pack, "train", recipe.training_shape)
        warn_of_small_classes(pack, "val", recipe.scoring_shape)


def warn_of_small_images(pack: Pack) -> None:
    if pack.manifest.size < USUAL_SIZE:
        message = "Most pretrained encoders are far better at --size %d than at this pack's %d."
        log.warning(message, USUAL_SIZE, pack.manifest.size)


def pack_preprocessing(pack: Pack, view: View) -> Preprocessing:
    manifest = pack.manifest
    return Preprocessing(
        size=manifest.size, stored_size=manifest.stored_size, view=view, crop=manifest.crop
    )


class Trainer:
    """Trains into `folder`, which holds the best model so far after each evaluation.

    All randomness is a function of the seed and the episode's number, so a trial that resumes
    ends as an undisturbed one does.
    """

    def __init__(
        self,
        config: TrialConfig,
        pack: Pack,
        folder: Files,
        cache: Path,
        device: torch.device,
        progress: plan.Progress = plan.no_progress,
    ) -> None:
        self.config, self.folder, self.device = config, folder, device
        self.recipe = recipe = config.recipe
        manifest = pack.manifest
        self.preprocessing = preprocessing = pack_preprocessing(pack, recipe.eval_view)
        torch.manual_seed(recipe.seed)
        self.network = network = Network(config.method, manifest.size).to(device)
        self.train_images = network_inputs(network, preprocessing, pack, "train", cache, progress)
        self.val_images = network_inputs(network, preprocessing, pack, "val", cache, progress)
        self.train_episodes = Episodes(pack, "train", recipe.training_shape, recipe.seed, cache)
        validation = Episodes(pack, "val", recipe.scoring_shape, recipe.eval_seed, cache)
        self.val_episodes = validation.first(recipe.val_episodes)
        self._val_sizes = manifest.splits["val"].counts
        self.feed = Feed(self.train_images, self.train_episodes, preprocessing, recipe, device)
        if recipe.whitening:
            self._fit_whitening(manifest.splits["train"].counts)

        self.step = Step(self.network, self.feed, recipe)
        self.optimiser = self.step.optimiser
        self.best_weights: dict[str, Tensor] = {}
        self.record = TrainingRecord(
            recipe=recipe,
            pack_digest=manifest.digest,
            train_classes=manifest.splits["train"].classes,
            val_classes=manifest.splits["val"].classes,
            parameters=self.network.parameter_count(),
            history=[],
            train_images=fingerprints(pack, "train"),
            val_images=fingerprints(pack, "val"),
        )
        self._resume()

    def run(self) -> Iterator[Progress]:
        """Yield the evaluations made before a resume, then train and yield as it goes."""
        history = self.record.history
        yield from (Progress(evaluation.episodes, evaluation) for evaluation in list(history))
        per_step = self.recipe.episodes_per_step
        # In whole steps, so that evaluating never changes what is learned.
        between_evaluations = math.ceil(self.recipe.eval_every / per_step) * per_step
        while not self.record.finished:
            start = history[-1].episodes if history else 0
            end = min(start + between_evaluations, self.record.budget)
            seconds = history[-1].train_seconds if history else 0.0
            done, total_loss = start, torch.zeros((), device=self.device)
            self.network.train()
            while done < end:
                began = time.perf_counter()
                while done < end and time.perf_counter() - began < _PAUSE_SECONDS:
                    episodes = range(done, min(done + per_step, end))
                    total_loss += self.step(episodes)
                    done = episodes.stop
                mean_loss = total_loss.item() / (done - start)
                seconds += time.perf_counter() - began
                if not math.isfinite(mean_loss):
                    raise Diverged(f"The loss diverged by episode {done:,}. Try a lower lr.")
                if done < end:
                    yield Progress(done)
            yield Progress(done, self._evaluate(done, mean_loss, seconds))

    def validate(self) -> Outcome:
        given = (self.preprocessing, self.val_images, self.val_episodes)
        return score_episodes(self.network, *given, self.recipe.scoring_shape)

    def _fit_whitening(self, counts: list[int]) -> None:
        if (frozen := self.network.frozen) is None:
            raise InputError("whitening needs a pretrained encoder with no layers after it.")
        embeddings = np.concatenate([shard.mean((1, 2)) for shard in self.train_images.shards])
        frozen.fit_whitening(torch.from_numpy(embeddings), counts, self.recipe.whitening)
        frozen.to(self.device)

    def _evaluate(self, episodes: int, loss: float, seconds: float) -> Evaluation:
        began, history = time.perf_counter(), self.record.history
        outcome = self.validate()
        by_class = class_accuracies(outcome.hits, self.val_episodes, outcome.shape, self._val_sizes)
        evaluation = Evaluation(
            episodes=episodes,
            score=outcome.score,
            temperature=outcome.temperature(),
            by_class=tuple(by_class.round(4).tolist()),
            score_seconds=time.perf_counter()
            - began
            + (history[-1].score_seconds if history else 0),
            train_loss=loss,
            train_seconds=seconds,
            time=time.time(),
            # JSON cannot store a value that is not finite.
            curves={k: float(v) for k, v in self.network.head.curves().items() if math.isfinite(v)},
        )
        self.record.history.append(evaluation)
        if kept(self.record.history) is evaluation:
            self.best_weights = plain_copy(self.network.state_dict())
        tensors = {
            "weights": self.network.state_dict(),
            "best": self.best_weights,
            "optimiser": optimiser_tensors(self.optimiser),
        }
        self.folder.write({STATE: ResumeState(self.config.flat(), self.record, tensors).to_bytes()})
        self._save_model()
        return evaluation

    def _save_model(self) -> None:
        pretrained = self.network.pretrained
        files = model_files(
            self.best_weights,
            self.config.method,
            self.preprocessing,
            self.record.model_dump(mode="json"),
            pretrained.identity if pretrained else None,
            kept(self.record.history).temperature,
        )
        self.folder.write(files)
        if self.record.finished:
            self.folder.remove(STATE)

    def _resume(self) -> None:
        text = self.folder.read(CARD)
        card = None if text is None else parse_versioned(Card, text, f"{self.folder}/{CARD}")
        if card and card.method == self.config.method.name:
            self._require_same_parts(card)
        if (saved := self.folder.read(STATE)) is not None:
            state = parse_state(saved, f"{self.folder}/{STATE}")
            self._adopt(state.settings, state.record)
            self.network.load_state_dict(state.tensors["weights"])
            self.best_weights = state.tensors["best"]
            restore_optimiser(self.optimiser, state.tensors["optimiser"])
            # A kill may have come between writing the state and writing the model.
            self._save_model()
        elif card:
            record = training_record(card)
            fresh = self.record
            self._adopt({"method": card.method, **card.settings, **dict(record.recipe)}, record)
            if not record.finished:
                self.record = fresh

    def _require_same_parts(self, card: Card) -> None:
        if card.code != self.config.method.method_code:
            raise InputError(
                f"{self.folder} holds a model trained with other code for {card.method}. Give a "
                "new folder, or delete that one."
            )
        ours, theirs = self.network.pretrained, card.pretrained
        if ours and theirs and ours.name == theirs.name and ours.identity != theirs:
            raise InputError(
                f"{self.folder} holds a model made with other files of {ours.name}. Give a new "
                "folder, or delete that one."
            )

    def _adopt(self, settings: dict[str, Value], record: TrainingRecord) -> None:
        """Take over the folder's record, if it is of this very trial."""
        differences = [
            f"{key}={settings[key]}"
            for key, value in self.config.flat().items()
            if settings.get(key, value) != value
        ]
        if record.pack_digest != self.record.pack_digest:
            differences.insert(0, "another pack")
        if differences:
            raise InputError(
                f"{self.folder} holds a model trained with {differences[0]}. Give a new folder, "
                "or delete that one."
            )
        self.record = record
