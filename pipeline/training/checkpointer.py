"""Saving a trial into its folder after each evaluation, and resuming it from there."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, Self

import safetensors.torch
import torch
from pydantic import BaseModel
from safetensors import SafetensorError
from torch import Tensor

from ...models.checkpoint import CARD, WEIGHTS, Card, model_files, plain_copy, require_weights
from ...models.errors import Damaged, InputError
from ...models.files import parse_versioned
from ...models.network import Network
from ...models.preprocessing import Preprocessing
from ...models.probes import builds_own_encoder
from ...models.settings import Value
from ..data.destinations import Checksums
from ..data.storage import Files
from .config import TrialConfig
from .scores import Evaluation, best_evaluation
from .training_record import TrainingRecord, training_record

RESUME_FILE = "resume.safetensors"

# What the names of the network's, the best and the phase's tensors start with, in the file.
_PREFIXES = ("weights/", "best/", "optimiser/")


class _Header(BaseModel):
    version: int = 1
    settings: dict[str, Value]
    record: TrainingRecord


@dataclass(frozen=True)
class ResumeState:
    """A trial's state. It is one file, so that a kill leaves the old state or the new."""

    settings: dict[str, Value]
    record: TrainingRecord
    weights: dict[str, Tensor]
    best_weights: dict[str, Tensor]
    phase_state: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        header = _Header(settings=self.settings, record=self.record).model_dump_json()
        groups = zip(_PREFIXES, (self.weights, self.best_weights, self.phase_state), strict=True)
        flat = {prefix + name: each for prefix, group in groups for name, each in group.items()}
        tensors = plain_copy(flat)
        metadata = {"fewsweep": header, "sha256": _checksum(header, tensors)}
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> Self:
        try:
            flat = safetensors.torch.load(data)
        except (SafetensorError, KeyError):
            raise Damaged(f"{source} is damaged.") from None
        # safetensors gives the metadata of files only. It is in the JSON after the 8-byte length.
        index = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = index.get("__metadata__", {})
        text = metadata.get("fewsweep", "")
        # A file without a checksum is valid too.
        if "sha256" in metadata and metadata["sha256"] != _checksum(text, flat):
            raise Damaged(f"{source} is damaged.")
        header = parse_versioned(_Header, text, source)
        groups = (
            {key.removeprefix(prefix): each for key, each in flat.items() if key.startswith(prefix)}
            for prefix in _PREFIXES
        )
        return cls(header.settings, header.record, *groups)


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def stored_card(folder: Files) -> Card | None:
    text = folder.read(CARD)
    return None if text is None else parse_versioned(Card, text, f"{folder}/{CARD}")


def pinned_by_folder(config: TrialConfig, folder: Files) -> TrialConfig:
    """Pin a trial that resumes to the encoder, and the colours, that it began with."""
    with suppress(Damaged):
        if (card := stored_card(folder)) and card.pretrained:
            return config.with_encoders([card.pretrained])
    return config


def began_ungrouped(folder: Files) -> bool:
    """Whether a folder holds a model that was validated without groups."""
    with suppress(Damaged):
        if card := stored_card(folder):
            return training_record(card).grouping is None
    return False


def vouched_checksums(folder: Files) -> Checksums:
    """List the checksums of the files that a folder's card and saved state show to be a trial's."""
    checksums: Checksums = {CARD: [], WEIGHTS: [], RESUME_FILE: []}

    def vouch(name: str, data: bytes) -> None:
        checksums[name].append(hashlib.sha256(data).hexdigest())

    with suppress(Damaged):
        if text := folder.read(CARD):
            checksums[WEIGHTS].append(
                parse_versioned(Card, text, f"{folder}/{CARD}").weights_sha256
            )
            vouch(CARD, text)
    with suppress(Damaged):
        if saved := folder.read(RESUME_FILE):
            state = ResumeState.from_bytes(saved, f"{folder}/{RESUME_FILE}")
            vouch(RESUME_FILE, saved)
            # A kill may have come between writing the weights and writing their card.
            vouch(WEIGHTS, safetensors.torch.save(state.best_weights))
    return checksums


class Checkpointer:
    """The keeper of a trial's folder: its best model so far, and the state to resume from.

    With `keep_last`, the latest weights count as the best, whatever their score.
    """

    def __init__(
        self,
        folder: Files,
        config: TrialConfig,
        network: Network,
        preprocessing: Preprocessing,
        record: TrainingRecord,
        keep_last: bool = False,
    ) -> None:
        self._folder, self._config, self._keep_last = folder, config, keep_last
        self._network, self._preprocessing = network, preprocessing
        self._best_weights: dict[str, Tensor] = {}
        self.record = record
        self.resumed_episodes = 0  # that the network's weights have trained on
        self.resumed_phase_state: dict[str, Tensor] = {}
        self.damage: str | None = None  # what was found damaged, and what that costs

    def resume(self) -> None:
        """Take up what the folder holds of this trial. A folder of another trial is refused."""
        saved, card = self._folder.read(RESUME_FILE), None
        try:
            card = stored_card(self._folder)
        except Damaged as error:
            if saved is None:  # then nothing shows that the folder is a trial's
                raise Damaged(f"{error} Delete it to train again.") from None
        if card and card.method == self._config.method.name:
            self._require_same_code(card)
        try:
            if saved is not None:
                self._resume_from(ResumeState.from_bytes(saved, f"{self._folder}/{RESUME_FILE}"))
                return
        except Damaged:
            self._note_damage(RESUME_FILE)
        if card:
            self._keep_best(card)

    def _resume_from(self, state: ResumeState) -> None:
        self._require_same_trial(state.settings, state.record)
        self._network.load_state_dict(state.weights)
        self.record, self._best_weights = state.record, state.best_weights
        self.resumed_episodes, self.resumed_phase_state = state.record.episodes, state.phase_state
        # A kill may have come between writing the state and writing the model.
        self._save_model()

    def _keep_best(self, card: Card) -> None:
        """Keep the best model and the evaluations so far, when there is no state to resume from."""
        record = training_record(card)
        self._require_same_trial({"method": card.method} | card.settings | record.settings, record)
        try:
            weights = require_weights(card, self._folder.read(WEIGHTS), WEIGHTS)
        except Damaged:
            self._note_damage(WEIGHTS)
            return
        self.record, self._best_weights = record, safetensors.torch.load(weights)
        if record.finished:
            self.resumed_episodes, self.damage = record.episodes, None
            self._folder.remove(RESUME_FILE)

    def _note_damage(self, name: str) -> None:
        self.damage = (
            f"{self._folder}/{name} is damaged, so training starts from the first episode."
        )

    def save(self, evaluation: Evaluation, phase_state: dict[str, Tensor]) -> None:
        """Record an evaluation of the network's present weights, and save the trial."""
        record, weights = self.record, self._network.state_dict()
        record.history.append(evaluation)
        if self._keep_last or best_evaluation(record.history) is evaluation:
            self._best_weights = plain_copy(weights)
        state = ResumeState(self._config.flat(), record, weights, self._best_weights, phase_state)
        self._folder.write({RESUME_FILE: state.to_bytes()})
        self._save_model()

    def _save_model(self) -> None:
        pretrained = self._network.pretrained
        is_own = builds_own_encoder(type(self._config.method)) and not pretrained
        files = model_files(
            self._best_weights,
            self._config.method,
            self._preprocessing,
            self.record.model_dump(mode="json"),
            pretrained.identity if pretrained else None,
            best_evaluation(self.record.history).temperature,
            self._network.encoder if is_own else None,
        )
        self._folder.write(files)
        if self.record.finished:
            self._folder.remove(RESUME_FILE)

    def _require_same_code(self, card: Card) -> None:
        if card.code != self._config.method.method_code:
            self._refuse(f"trained with other code for {card.method}")

    def _require_same_trial(self, settings: dict[str, Value], record: TrainingRecord) -> None:
        if record.pack_digest != self.record.pack_digest:
            self._refuse("trained with another pack")
        if record.grouping != self.record.grouping:
            self._refuse("validated with other groups of this pack's images")
        stored = record.recipe.model_dump() | settings  # a later key had its default
        for key, value in self._config.identity().items():
            if stored.get(key, value) != value:
                self._refuse(f"trained with {key}={stored[key]}")

    def _refuse(self, difference: str) -> NoReturn:
        raise InputError(
            f"{self._folder} holds a model {difference}. Give a new folder, or delete that one."
        )
