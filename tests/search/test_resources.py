import itertools
import json
import re
import tomllib
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import torch
import yaml

from fewsweep.models import devices
from fewsweep.models.devices import CPU
from fewsweep.models.errors import InputError
from fewsweep.pipeline.search import ray_executor, worker
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import Pool, TrialReport, WorkerInfo
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.search.node import NodeRequirements, gpu_memory_gib
from fewsweep.pipeline.search.resources import (
    ClusterOptions,
    TrialResources,
    plan_resources,
    planned_nodes,
)
from fewsweep.pipeline.search.worker import trial_device
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.reader import read_space
from helpers import TINY, evaluation, sets
from sweeps import HERE, study_in_memory

ROOT = Path(__file__).parents[2]
CLUSTER_FILE = (ROOT / "ray_cluster.yaml").read_text()
CARD = [{"CPU": 16, "GPU": 1}]


@pytest.mark.parametrize(
    ("nodes", "options", "trials", "resources", "capacity"),
    [
        ([{"CPU": 2}], {}, 20, TrialResources(1, 0), 2),
        ([{"CPU": 16}], {}, 4, TrialResources(4, 0), 4),
        (CARD, {}, 20, TrialResources(4, 0.25), 4),
        (CARD, {}, 3, TrialResources(5, 0.33), 3),
        ([{"CPU": 4, "GPU": 4}], {}, 20, TrialResources(1, 1), 4),
        (
            [{"CPU": 4}, {"CPU": 8, "GPU": 2}],
            {"gpus_per_trial": 0.3},
            20,
            TrialResources(1, 0.3),
            6,
        ),
        (CARD, {"gpus_per_trial": 0, "cpus_per_trial": 4}, 20, TrialResources(4, 0), 4),
    ],
)
def test_shares(nodes, options, trials, resources, capacity):
    assert plan_resources(nodes, ClusterOptions(**options), trials) == resources
    assert resources.capacity(nodes) == capacity


@pytest.mark.parametrize("options", [{"gpus_per_trial": 1}, {"cpus_per_trial": 3}])
def test_what_no_node_has_is_refused(options):
    with pytest.raises(InputError, match="No node has"):
        plan_resources([{"CPU": 2}, {"CPU": 2}], ClusterOptions(**options), 5)


def test_the_smallest_card_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpu_memory_gib() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 81920; echo 16384; echo '[N/A]'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert gpu_memory_gib() == 16


def test_the_cluster_file_passes_rays_schema():
    schema = json.loads((files("ray") / "autoscaler" / "ray-schema.json").read_text())
    config = yaml.safe_load(CLUSTER_FILE)
    jsonschema.validate(config, schema)
    assert config["head_node_type"] in config["available_node_types"]


def test_the_cluster_file_is_closed_and_trains_on_spot_gpus():
    config = yaml.safe_load(CLUSTER_FILE)
    kinds = config["available_node_types"]
    # For a node without a group of its own, Ray makes one that opens SSH to everyone.
    assert all(kind["node_config"]["SecurityGroupIds"] for kind in kinds.values())
    assert "0.0.0.0" not in CLUSTER_FILE
    assert config["auth_mode"] == "token"
    assert kinds["gpu"]["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
    nodes = planned_nodes(config)
    resources = plan_resources(nodes, ClusterOptions(), 100)
    assert (resources, resources.capacity(nodes)) == (TrialResources(2, 0.25), 16)


def test_the_cluster_file_and_the_image_get_all_that_is_installed_and_no_more():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {path.split("/")[0] for path in project["tool"]["setuptools"]["package-dir"].values()}
    needed |= {"pyproject.toml", "constraints.txt", project["project"]["readme"]}
    image = (ROOT / "Dockerfile").read_text()
    copied = {name for line in re.findall("^COPY (.*) ", image, re.M) for name in line.split()}
    assert set(yaml.safe_load(CLUSTER_FILE)["file_mounts"].values()) == copied == needed
    for text in (CLUSTER_FILE, image):
        (extras,) = re.findall(r"fewsweep\[(.*)\]", text)
        unneeded = {"dev", "onnx"}  # to train
        assert {*extras.split(",")} == project["project"]["optional-dependencies"].keys() - unneeded


def test_a_gpu_that_ray_counts_and_pytorch_cannot_use_leaves_trials_the_cores(monkeypatch):
    """As on Apple silicon."""
    monkeypatch.setattr(ray_executor, "live_nodes", lambda: {"mac": {"CPU": 8, "GPU": 1}})
    monkeypatch.setattr(worker, "choose_device", lambda: CPU)
    executor = ray_executor.RayExecutor(ClusterOptions(), [], 20, Path(), lambda: False)
    assert (executor.resources, executor.max_concurrent()) == (TrialResources(1, 0), 8)


@pytest.mark.parametrize(("share", "device"), [(0, "cpu"), (0.25, "cuda")])
def test_a_trials_device_follows_from_its_share(monkeypatch, share, device):
    monkeypatch.setattr(devices, "_has_usable_gpu", lambda: True)
    assert trial_device(TrialResources(1, share)).type == device


def test_a_trial_that_cannot_use_its_gpu_stops_the_sweep_and_is_not_lost(
    cli, in_process, pack, monkeypatch
):
    monkeypatch.setattr(worker, "choose_device", lambda: CPU)
    words = ["sweep", "ndpnet", "--pack", pack.folder, "--name", "s", "--trials", 1, *sets(**TINY)]
    stopped = cli(*words, "--gpus-per-trial", 0.5)
    assert stopped.code == 2 and "was given a GPU, and cannot use it" in stopped.err
    (trial,) = read_sweep(Workspace(HERE), "s").trials
    assert (trial.state, trial.episodes) == ("unfinished", 0)
    assert cli(*words, "--gpus-per-trial", 0, "--json").json()["trials"][0]["state"] == "complete"


def test_the_image_finds_the_driver_where_gke_mounts_it():
    image = (ROOT / "Dockerfile").read_text()
    paths = dict(re.findall(r"(\w*PATH)=(\S+)", " ".join(re.findall("^ENV .*", image, re.M))))
    assert "/usr/local/nvidia/lib64" in paths["LD_LIBRARY_PATH"].split(":")
    assert {"$PATH", "/usr/local/nvidia/bin"} <= set(paths["PATH"].split(":"))


@pytest.fixture
def searcher(monkeypatch):
    """Make the searcher of a grid on one card of 15 GiB, and the pool that it hands out."""
    monkeypatch.setattr(ray_executor, "live_nodes", lambda: {"node": CARD[0]})
    monkeypatch.setattr(ray_executor, "gpu_memory_gib", lambda: 15)
    monkeypatch.setattr(worker, "choose_device", lambda: torch.device("cuda"))

    def make(size, method, settings, **options):
        Path("s.yaml").write_text(json.dumps({"sampler": "grid", "methods": {method: settings}}))
        space = read_space("s.yaml", {})
        needs = NodeRequirements({}, "folder", "lease", "pack", "digest", size)
        study = study_in_memory(space, space.grid_size())
        pool = Pool(Driver(study, lambda sweep: None, requirements=needs))
        executor = ray_executor.RayExecutor(ClusterOptions(**options), [], 9, Path(), lambda: False)
        return ray_executor._PoolSearcher(pool, executor), pool

    return make


def hand_out(searcher):
    """Map each trial that may start now to its share of the card."""
    configs = iter(lambda: searcher.suggest("id"), None)
    return {config["number"]: config["share"][1] for config in itertools.islice(configs, 9)}


@pytest.mark.parametrize(
    ("size", "method", "settings", "options", "share"),
    [
        (84, "ndpnet", {}, {}, 0.25),
        (224, "ndpnet", {"encoder": "conv4_fine", "train_way": 15, "train_queries": 1}, {}, 0.25),
        (84, "atlnet", {"train_way": 10}, {}, 0.33),
        (224, "ndpnet", {}, {}, 0.5),
        (84, "atlnet", {"train_way": 20}, {}, 1),
        (224, "ndpnet", {"train_way": 20}, {}, 1),
        (224, "ndpnet", {}, {"gpus_per_trial": 0.25}, 0.25),
    ],
)
def test_a_trials_share_follows_its_size(searcher, size, method, settings, options, share):
    assert hand_out(searcher(size, method, settings, **options)[0]) == {0: share}


def test_a_trial_that_needs_more_runs_again_and_small_ones_wait_for_it(searcher):
    asked, pool = searcher(32, "protonet", {"lr": [n / 1000 for n in range(1, 10)]})

    def report(number, **what):
        pool.on_report(0, TrialReport(number=number, **what))

    start, end = {"start": WorkerInfo(node="n", host="h")}, {"evaluation": evaluation(20_000, 0.5)}
    assert hand_out(asked) == dict.fromkeys(range(4), 0.25)
    for number in range(4):
        report(number, **start)
    report(0, needs_gpus=0.5)
    assert hand_out(asked) == {0: 0.5}
    report(1, **end)
    report(2, **end)
    assert hand_out(asked) == {}
    report(0, **start)
    assert hand_out(asked) == {4: 0.25}
