"""How well probabilities hold on validation: `python -m benchmarks.calibration MODEL PACK`."""

import sys
from pathlib import Path

import torch
from torch import Tensor

from fewsweep.pipeline.data.episodes import Episodes
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.sampling import EpisodeShape
from fewsweep.pipeline.tracking.registry import open_model
from fewsweep.pipeline.training.evaluation import model_inputs, query_labels, score_episodes
from fewsweep.pipeline.workspace import DEFAULT_WORKSPACE, Workspace

_SHAPES = (
    EpisodeShape(5, 1, 15),
    EpisodeShape(5, 3, 15),
    EpisodeShape(5, 5, 15),
    EpisodeShape(10, 1, 4),
)
_EPISODES, _SEED, _BINS = 600, 1, 10  # not the episodes that the temperature was fitted on


def calibration_error(logits: Tensor, labels: Tensor) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence."""
    confidence, chosen = logits.softmax(1).max(1)
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    return (bins.bincount(confidence - (chosen == labels).float()).abs().sum() / len(labels)).item()


def main(reference: str, folder: str) -> None:
    home, pack = Workspace(DEFAULT_WORKSPACE), Pack.open(Path(folder))
    model = open_model(home, reference)
    rows = model_inputs(model, pack, "val", home.cache)
    for shape in _SHAPES:
        episodes = Episodes(pack, "val", shape, _SEED, home.cache).first(_EPISODES)
        logits = score_episodes(
            model.network, model.card.preprocessing, rows, episodes, shape
        ).logits
        labels = query_labels(shape, logits.device).repeat(len(logits))
        raw, fitted = (
            calibration_error(logits.flatten(0, 1) / temperature, labels)
            for temperature in (1, model.card.temperature_at(shape.shot))
        )
        print(f"{shape.way}-way {shape.shot}-shot: {fitted:.1%}, from {raw:.1%} at temperature 1")


if __name__ == "__main__":
    with torch.no_grad():
        main(*sys.argv[1:])
