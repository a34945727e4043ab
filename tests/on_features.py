"""Models that take made-up features, whose classes are known."""

import torch
from torch import nn

from fewsweep.models.checkpoint import Card, Model
from fewsweep.pipeline.data.pack import SplitRows
from fewsweep.pipeline.data.progress import no_progress
from fewsweep.pipeline.deployment.calibration import ScoreTable, fit_calibration
from helpers import CPU

WIDTH = 24


def clusters(classes, seed, images=20):
    """Features [images, WIDTH, 2, 2] for each class, around a centre of its own."""
    random = torch.Generator().manual_seed(seed)
    centres = torch.randn(classes, 1, WIDTH, 1, 1, generator=random)
    noise = torch.randn(classes, images, WIDTH, 1, 1, generator=random)
    return list(centres + noise + 0.3 * torch.randn(classes, images, WIDTH, 2, 2, generator=random))


class OnFeatures(nn.Module):
    """A network whose frozen encoder has been run already."""

    device, pretrained = CPU, None

    def __init__(self, head):
        super().__init__()
        self.head, self.frozen_encoder = head, nn.Identity()
        self.frozen_encoder.whiten = lambda features: features


def fitted(head, val=None, groups=None):
    """A model of those validation classes, with a calibration and without."""
    images = {"size": 32, "stored_size": 38, "view": "crop", "crop": False}
    record = {"version": 1, "recipe": {}, "pack_digest": "p", "parameters": 1, "history": []}
    record |= {"train_classes": [], "val_classes": []}
    card = Card(method="", settings={}, preprocessing=images, weights_sha256="", training=record)
    plain, val = Model(OnFeatures(head).eval(), card), val or clusters(30, seed=0)
    rows = SplitRows([torch.cat(val).permute(0, 2, 3, 1).numpy()])
    calibration = fit_calibration(
        ScoreTable(plain, rows, [*map(len, val)], groups, no_progress), head
    )
    return Model(plain.network, card.model_copy(update={"calibration": calibration})), plain
