"""`train`."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch

from ...models.checkpoint import CARD, WEIGHTS, Model, card_json, read_card
from ...models.devices import choose_device
from ...models.errors import InputError
from ...models.files import require_writable
from ...models.network import Network, checked_network
from ...models.probes import require_encoder_is_read
from ..data.destinations import Destination
from ..data.pack import Pack
from ..data.progress import ProgressCallback
from ..data.storage import LocalFolder
from ..data.transfer import open_pack
from ..deployment.calibration import with_calibration
from ..reporting.console import progress_console, say
from ..reporting.progress import progress_bars
from ..reporting.tables import marked, pretrained_note
from ..training.checkpointer import (
    RESUME_FILE,
    began_ungrouped,
    pinned_by_folder,
    vouched_checksums,
)
from ..training.config import TrialConfig, check_episodes, warn_of_encoders, warn_of_unused_settings
from ..training.earlier_encoder import require_unseen
from ..training.enough_data import require_enough_data
from ..training.process import training_on, tune_process_if_dedicated
from ..training.scores import best_evaluation, episodes_per_second, scope_notes
from ..training.trainer import Trainer, build_trainer
from ..training.training_record import pretrained_of
from ..workspace import Workspace, local_path
from . import options as opt
from .arguments import public, read_settings
from .result import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class TrainResult(Result):
    """It can be given wherever a model's folder is asked for."""

    model: str  # the folder
    val_accuracy: float
    interval: list[float] | None
    ci95: float
    grouped: bool
    way: int
    shot: int
    queries: int
    episodes: int  # how many validation episodes were scored
    transductive: bool
    parameters: int
    episodes_per_second: float  # with loading and augmentation, but not start-up or scoring
    digest: str
    pretrained: str | None

    @classmethod
    def of(cls, trainer: Trainer, folder: Path) -> Self:
        record, pretrained = trainer.record, pretrained_of(read_card(folder))
        best, speed = best_evaluation(record.history), episodes_per_second(record.history)
        text = [
            f"Validation accuracy {marked(str(best.score), pretrained)}, "
            f"on pack {record.pack_digest[:12]}",
        ]
        if trainer.network.pretrained:
            recipe = record.recipe
            state = recipe.describe_fine_tuning() if recipe.fine_tunes else "frozen"
            text.append(f"The encoder is {state}.")
        if record.parameters:
            text.append(f"Kept the weights of episode {best.episodes:,} in {folder}")
            text.append(f"{record.parameters:,} parameters, {speed:.1f} episodes a second")
        else:
            text.append(f"The head has no weights to train. The model is in {folder}")
        text += scope_notes([best.score]) + pretrained_note([pretrained])
        return cls(
            model=str(folder),
            val_accuracy=best.score.accuracy,
            **best.score.model_dump(exclude={"accuracy"}),
            parameters=record.parameters,
            episodes_per_second=speed,
            digest=record.pack_digest,
            pretrained=pretrained,
            _text=text,
        )

    def __fspath__(self) -> str:
        return self.model


@public
def train(
    *,
    pack: opt.Pack,
    out: opt.Out,
    settings: opt.Settings = None,
    device: opt.Device = None,
    workspace: opt.Workspace = None,
) -> TrainResult:
    """Train one model, without Ray or MLflow. The same command resumes it."""
    given = read_settings(settings)
    config, cache = TrialConfig.parse(given), Workspace.at(workspace).cache
    folder = local_path(Path(out))
    destination = _destination(folder)
    data, config = open_pack(os.fspath(pack), cache), pinned_by_folder(config, destination)
    if data.manifest.grouping and began_ungrouped(destination):
        log.warning("This model began without groups, and goes on so. `evaluate` will use them.")
        data = data.grouped_as(None)
    require_enough_data(data, ["val"], lambda lower: [TrialConfig.parse(given | lower)])
    check_episodes(data, config)
    require_unseen(config.recipe, data, "val", "test")
    warn_of_unused_settings([config])
    tune_process_if_dedicated()
    console, chosen = progress_console(), choose_device(device)
    with training_on(chosen), progress_bars(console) as progress:
        network = checked_network(
            config.method, data.manifest.size, config.task.usual_way, config.pinned, chosen
        )
        if "encoder" in given:
            require_encoder_is_read(config.method)
        if network.pretrained and network.pretrained.folder.resolve() == folder:
            raise InputError(f"{folder} is the encoder's own folder. Give another --out.")
        warn_of_encoders(data, [network.pretrained.identity] if network.pretrained else [])
        del network
        trainer = build_trainer(config, data, destination, cache, chosen, progress)
        if trainer.damage:
            log.warning("%s", trainer.damage)
        for step in trainer.prepare():
            progress(*step)
        stage = f"Training {config.method.name} on {chosen.type}"
        for episodes, evaluation in trainer.run():
            progress(stage, episodes, trainer.record.budget)
            if evaluation:
                loss, score = evaluation.train_loss, evaluation.score
                say(console, f"{episodes:>9,} episodes: loss {loss:.3f}, validation {score.brief}")
        _calibrate(trainer.network, destination, data, cache, progress)
    destination.drop_record()
    return TrainResult.of(trainer, folder)


def _destination(folder: Path) -> Destination:
    require_writable(folder)
    if (folder / "MLmodel").exists():
        raise InputError(f"{folder} holds an export, which is never changed. Give another --out.")
    vouched = vouched_checksums(LocalFolder(folder))
    disposable = [RESUME_FILE] if vouched[CARD] else []
    return Destination(folder, "train", vouched.keys(), vouched, disposable)


def _calibrate(
    network: Network, out: Destination, pack: Pack, cache: Path, progress: ProgressCallback
) -> None:
    """Calibrate the model, so that it can go into a gallery without its pack.

    A model that names no `written_by` was finished before this call, and is left as it is.
    """
    card = read_card(out.folder)
    if card.calibration is None and card.written_by:
        network.load_state_dict(safetensors.torch.load_file(out.folder / WEIGHTS))  # the best ones
        model = Model(network.eval(), card)
        out.write({CARD: card_json(with_calibration(model, pack, cache, progress).card)})
