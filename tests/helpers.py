import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from fewsweep.models.heads.base import FeatureShape, Support
from fewsweep.pipeline.data.packing import write_pack
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.training.results import Evaluation, Score
from fewsweep.pipeline.training.trainer import Trainer

CPU = torch.device("cpu")
SHAPE = FeatureShape(6, 3, 3)
TINY = {"episodes": 8, "queries": 2, "val_episodes": 10}


def make_pack(images, folder, size=32, **options):
    return write_pack(plan_pack(images, PackOptions(size=size, **options)), folder)


def make_trainer(pack, folder, **settings):
    return Trainer(TrialConfig.parse(TINY | settings), pack, folder, folder.parent / "cache", CPU)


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


class Command:
    """The installed `fewsweep` in a process of its own, whose descendants can all be found."""

    def __init__(self, *arguments, cwd):
        self.mark = uuid.uuid4().hex
        self.home = Path(cwd) / f"home-{self.mark}"
        self.home.mkdir()
        self._out, self._err = (Path(cwd) / f"{self.mark}.{kind}" for kind in ("out", "err"))
        # Without our own switches, so that the product has to set them.
        ours = ("RAY_", "MLFLOW_", "FEWSWEEP_")
        env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
        env |= {"HOME": str(self.home), "TEST_MARK": self.mark, "SPT_NOENV": "1"}
        program = Path(sys.executable).with_name("fewsweep")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [program, *map(str, arguments)], cwd=cwd, env=env, stdout=out, stderr=err
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def json(self):
        return json.loads(self.out)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def wait_for(self, text, seconds=180):
        deadline = time.monotonic() + seconds
        while text not in self.out + self.err:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.terminate()
                raise AssertionError(f"{text!r} never came:\n{self.err}")
            time.sleep(0.05)

    def finish(self, code=0, seconds=300):
        try:
            assert self.process.wait(seconds) == code, self.err
        finally:
            self.process.kill()
        return self
