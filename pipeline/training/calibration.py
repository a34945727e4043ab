"""Calibrating a model's probabilities at other shots than the one that it was validated at."""

from pathlib import Path

from ...models.checkpoint import Model
from ..data.episodes import Episodes
from ..data.pack import Pack
from .features import model_inputs
from .scoring import score_episodes
from .settings import episode_shape
from .training_record import training_record

_CALIBRATION_SHOTS, _CALIBRATION_QUERIES, _CALIBRATION_EPISODES = {1, 2, 5, 10}, 3, 200


def calibrated(model: Model, pack: Pack, cache: Path) -> Model:
    """With a temperature for other shots too, where a head's logits lie closer or further apart."""
    card, task = model.card, training_record(model.card).task
    images, temperatures = model_inputs(model, pack, "val", cache), {task.shot: card.temperature}
    for shot in sorted(_CALIBRATION_SHOTS - {task.shot}):
        shape = episode_shape(task.way, shot, min(task.queries, _CALIBRATION_QUERIES), pack, "val")
        if shape.fits(pack.manifest.splits["val"].counts):
            rows = Episodes(pack, "val", shape, task.eval_seed, cache).first(
                task.fewer_for(shape, _CALIBRATION_EPISODES)
            )
            outcome = score_episodes(model.network, card.preprocessing, images, rows, shape)
            temperatures[shot] = outcome.temperature()
    return Model(model.network, card.model_copy(update={"temperatures": temperatures}))
