"""A model of a user's method, after the file that its encoder started from has gone."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

import fewsweep
from fewsweep.models.checkpoint import load_model
from fewsweep.pipeline.reporting.report.costs import cost
from fewsweep.pipeline.training.config import TrialConfig
from helpers import CPU, TINY, make_trainer

OWN = """
import torch
from safetensors.torch import load_file
from fewsweep.models.custom import Head, Method

class Dot(Head):
    def compare(self, support, queries):
        return queries.flatten(1) @ support.means().flatten(1).T / 64

class Mine(Method):
    place: str = ""

    def build_encoder(self):
        layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.Conv2d(8, 2, 1))
        plain, whole = f"{self.place}/w.safetensors", f"{self.place}/w.pt"
        READ
        return layers[:-1]

    def build_head(self, shape):
        return Dot()
"""


def trained(pack, tmp_path, read):
    """Train a model, delete the files that it read, and return what it makes of an image."""
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.Conv2d(8, 2, 1))
    (folder := tmp_path / "weights").mkdir()
    safetensors.torch.save_file(layers.state_dict(), folder / "w.safetensors")
    torch.save({"model": layers.state_dict(), "stride": 4}, folder / "w.pt")
    Path("mine.py").write_text(OWN.replace("READ", read))
    list(make_trainer(pack, tmp_path / "m", method="mine.py", place=str(folder)).run())
    before = encoded(tmp_path / "m")
    for path in list(folder.iterdir()):
        path.unlink()
    return before


def encoded(model):
    return load_model(model, CPU).network.encode(torch.ones(1, 3, 32, 32))


@pytest.mark.parametrize(
    "read",
    [
        "layers.load_state_dict(load_file(plain))",
        "missing, _ = layers.load_state_dict(torch.load(whole, map_location='cpu')['model'])",
        "w = torch.load(whole).get('model'); del w['1.bias']; layers.load_state_dict(w, False)",
        "layers.load_state_dict({k.strip(): v for k, v in load_file(plain).items()})",
    ],
)
def test_it_loads_and_is_exported_as_before(pack, tmp_path, read):
    before, load = trained(pack, tmp_path, read), torch.load
    fewsweep.export("m", "out")
    assert encoded(tmp_path / "m").equal(before) and encoded(tmp_path / "out").equal(before)
    assert torch.load is load
    config = TrialConfig.parse(TINY | {"method": "mine.py", "place": "gone"})
    assert cost(config, pack, CPU)[0] == 1544  # for a report


@pytest.mark.parametrize(
    "read",
    [
        "layers[0].stride = torch.load(whole).get('stride', 8)",
        "w = torch.load(whole); layers[0].stride = w['stride'] if 'stride' in w else 8",
        "layers.insert(1, torch.nn.ReLU() if torch.load(whole)['stride'] else torch.nn.Tanh())",
        "layers.insert(1, torch.nn.LeakyReLU(0.01 if torch.load(whole)['stride'] == 4 else 0))",
    ],
)
def test_it_is_refused_if_the_model_lacks_what_the_file_gave(pack, tmp_path, read):
    trained(pack, tmp_path, read)
    with pytest.raises(FileNotFoundError, match="weights/w"):
        encoded(tmp_path / "m")
