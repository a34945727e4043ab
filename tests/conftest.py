import json
import logging
import os
import shutil
import signal
import sys
import uuid
from functools import partial
from types import SimpleNamespace

import pytest
import torch

import fewsweep
import processes
import servers
from fewsweep.pipeline.cli import app
from fewsweep.pipeline.data.demo_images import draw_species
from fewsweep.pipeline.search import background_writer
from helpers import TINY, make_pack, make_trainer

# For the tests' own use of MLflow and onnxruntime. processes.py withholds these from programs.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"  # read on import, before any command sets it
torch.set_num_threads(1)
# And in child processes, where a second thread would spin while it waits for the other test's core.
os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="Times to kill the driver.")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS", "FEWSWEEP_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("FEWSWEEP_EXECUTOR", raising=False)
    monkeypatch.chdir(tmp_path)
    earlier = len(processes.started)
    yield
    while len(processes.started) > earlier:
        processes.started.pop().kill()


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    from fewsweep.pipeline.tracking import store

    store._create(path := tmp_path_factory.mktemp("mlflow") / "mlflow.db")
    return path


@pytest.fixture
def quick_mlflow(empty_mlflow, monkeypatch):
    """A new workspace copies an empty database, which MLflow takes seconds to create."""
    copy = partial(shutil.copyfile, empty_mlflow)
    monkeypatch.setattr("fewsweep.pipeline.tracking.store._create", copy)


@pytest.fixture
def in_process(isolated, quick_mlflow, monkeypatch):
    """Trials run with no Ray, whether from `cli`, a Python function or a `processes.Command`."""
    monkeypatch.setenv("FEWSWEEP_EXECUTOR", "in-process")
    # A write that a stopped sweep did not wait for would go on here, into the next command.
    monkeypatch.setitem(background_writer._FINAL_WRITE_SECONDS, "stopped", 120)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH, as .ci/run installs it")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in servers.AWS.items():
            patch.setenv(name, value)
        server, port = servers.s3(tmp_path_factory.mktemp("s3"))
        processes.started.remove(server)  # it outlives the test that first asks for it
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        yield
        server.kill()


@pytest.fixture
def bucket(s3_server):
    """The URI of an empty folder on a real S3 server."""
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}/my work 100%41"


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    draw_species(folder, classes=20, images=8)
    return folder


@pytest.fixture(scope="session")
def pack(images, tmp_path_factory):
    return make_pack(images, tmp_path_factory.mktemp("packs") / "pack", splits="10/5/5")


@pytest.fixture(scope="session")
def model(pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    list(make_trainer(pack, folder, episodes=30, eval_every=30).run())
    return folder


@pytest.fixture(scope="session")
def calibrated_model(pack, tmp_path_factory):
    """As `train` leaves one. `model` is as a sweep's trial does."""
    folder = tmp_path_factory.mktemp("calibrated")
    settings = TINY | {"method": "protonet", "episodes": 60, "eval_every": 60}
    fewsweep.train(pack=pack.folder, out=folder / "model", settings=settings, workspace=folder)
    return folder / "model"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which is quick. One that sweeps also needs `in_process`."""
    log = logging.getLogger("fewsweep")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fewsweep", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        for name in ("handlers", "propagate"):  # so that they are put back afterwards
            monkeypatch.setattr(log, name, getattr(log, name))
        with pytest.raises(SystemExit) as stop:
            app.run()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """Small networks with random weights, in folders such as their libraries publish."""
    import timm
    import transformers
    from timm.models._hub import save_for_hf

    root = tmp_path_factory.mktemp("my encoders")
    torch.manual_seed(0)
    for name, kind in (("cnn", "test_resnet"), ("fixed", "test_vit")):
        save_for_hf(timm.create_model(kind), root / name, safe_serialization=True)
    tokens = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    networks = {
        "dino": transformers.Dinov2Model(transformers.Dinov2Config(**tokens)),
        "vit": transformers.ViTForImageClassification(transformers.ViTConfig(**tokens)),
        "resnet": transformers.ResNetModel(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        ),
    }
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    for name, network in networks.items():
        network.save_pretrained(root / name)
        transformers.ViTImageProcessor(**imagenet).save_pretrained(root / name)
    return root
