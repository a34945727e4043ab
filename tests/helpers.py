from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewsweep.models.heads.base import FeatureShape, Support
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.scores import Evaluation, Score
from fewsweep.pipeline.training.trainer import build_trainer

CPU = torch.device("cpu")
SHAPE = FeatureShape(6, 3, 3)
TINY = {"episodes": 8, "queries": 2, "val_episodes": 10}
RECIPE = {"optimiser": "muon", "schedule": "cosine", "class_loss": 1, "decoupled_decay": 0.5}


def make_pack(images, folder, size=32, **options):
    return write_pack(plan_pack(images, PackOptions(size=size, **options)), folder)


def make_trainer(pack, folder, code=None, **settings):
    config = TrialConfig.parse(TINY | settings, code)
    return build_trainer(config, pack, LocalFolder(folder), folder.parent / "cache", CPU)


def episodic_phase(trainer):
    return trainer.phases[-1]


def noise_folders(root, sizes):
    """Class folders of distinct small images; `sizes` maps each name to its count."""
    random = np.random.default_rng(0)
    for name, count in sizes.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 256, (12, 12, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def evaluation(episodes, accuracy):
    score = Score(accuracy=accuracy, ci95=0.01, way=5, shot=1, queries=2, episodes=10)
    return Evaluation(
        episodes=episodes, score=score, train_loss=1, train_seconds=1, time=episodes, curves={}
    )


def contents(folder):
    """Every file under a folder, to show that a command changed nothing."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def sets(**settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def episode(counts, queries=4):
    """Random features of SHAPE, in double precision."""
    torch.manual_seed(0)
    support, query = (
        torch.rand(n, *SHAPE).double().requires_grad_() for n in (sum(counts), queries)
    )
    return Support(support, counts), query


def shaken(module):
    """Away from the identity and the ones that would hide a transposed or missing factor."""
    with torch.no_grad():
        for weight in module.double().parameters():
            weight += 0.2 * torch.randn_like(weight)
    return module


def assert_same_values_and_gradients(fast, plain, inputs):
    torch.testing.assert_close(fast, plain)
    weights = torch.randn_like(fast)
    gradients = [torch.autograd.grad(out, inputs, weights) for out in (fast, plain)]
    assert all(gradient.isfinite().all() for gradient in gradients[0])
    torch.testing.assert_close(*gradients)
