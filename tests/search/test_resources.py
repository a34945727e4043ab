import json
import re
import tomllib
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml

from fewsweep.models import devices
from fewsweep.models.devices import CPU
from fewsweep.models.errors import InputError
from fewsweep.pipeline.search import ray_executor, worker
from fewsweep.pipeline.search.node import gpu_memory_gib
from fewsweep.pipeline.search.resources import (
    ClusterOptions,
    TrialResources,
    plan_resources,
    planned_nodes,
)
from fewsweep.pipeline.search.worker import trial_device

ROOT = Path(__file__).parents[2]
CLUSTER_FILE = (ROOT / "ray_cluster.yaml").read_text()
CARD = [{"CPU": 16, "GPU": 1}]


@pytest.mark.parametrize(
    ("nodes", "options", "trials", "gib", "resources", "capacity"),
    [
        ([{"CPU": 2}], {}, 20, None, TrialResources(1, 0), 2),
        ([{"CPU": 16}], {}, 4, None, TrialResources(4, 0), 4),
        (CARD, {}, 20, 80, TrialResources(4, 0.25), 4),
        (CARD, {}, 3, 80, TrialResources(5, 0.33), 3),
        (CARD, {}, 20, 15, TrialResources(8, 0.5), 2),
        (CARD, {}, 20, 4, TrialResources(16, 1), 1),
        (CARD, {}, 20, None, TrialResources(8, 0.5), 2),
        ([{"CPU": 4, "GPU": 4}], {}, 20, 80, TrialResources(1, 1), 4),
        (
            [{"CPU": 4}, {"CPU": 8, "GPU": 2}],
            {"gpus_per_trial": 0.3},
            20,
            8,
            TrialResources(1, 0.3),
            6,
        ),
        (CARD, {"gpus_per_trial": 0, "cpus_per_trial": 4}, 20, 8, TrialResources(4, 0), 4),
    ],
)
def test_shares(nodes, options, trials, gib, resources, capacity):
    assert plan_resources(nodes, ClusterOptions(**options), trials, gib) == resources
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
    resources = plan_resources(nodes, ClusterOptions(gpus_per_trial=0.25), 100)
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
        assert {*extras.split(","), "dev"} == project["project"]["optional-dependencies"].keys()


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
