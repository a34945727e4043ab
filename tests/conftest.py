import json
import signal
import sys
from types import SimpleNamespace

import pytest
import torch

import fewsweep.pipeline.tracking  # noqa: F401  (turns MLflow's telemetry off before any import)
from fewsweep.pipeline.cli.app import main
from fewsweep.pipeline.data.drawn import draw_species
from helpers import make_pack

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "FEWSWEEP_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    draw_species(folder, classes=20, images=8)
    return folder


@pytest.fixture(scope="session")
def pack(images, tmp_path_factory):
    return make_pack(images, tmp_path_factory.mktemp("packs") / "pack", splits="10/5/5")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which is quick. Sweeps use `helpers.fewsweep` instead."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fewsweep", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run
