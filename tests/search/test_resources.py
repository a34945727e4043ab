import json
from importlib import resources
from pathlib import Path

import jsonschema
import pytest
import yaml

from fewsweep.models.errors import InputError
from fewsweep.pipeline.search import node
from fewsweep.pipeline.search.cluster import ClusterOptions
from fewsweep.pipeline.search.resources import Share, planned_nodes, share_out

CLUSTER_FILE = (Path(__file__).parents[2] / "ray_cluster.yaml").read_text()
CARD = [{"CPU": 16, "GPU": 1}]


@pytest.mark.parametrize(
    ("nodes", "options", "trials", "gib", "share", "room"),
    [
        ([{"CPU": 2}], {}, 20, None, Share(1, 0), 2),
        ([{"CPU": 16}], {}, 4, None, Share(4, 0), 4),
        (CARD, {}, 20, 80, Share(4, 0.25), 4),
        (CARD, {}, 3, 80, Share(5, 0.33), 3),
        (CARD, {}, 20, 15, Share(8, 0.5), 2),
        (CARD, {}, 20, 4, Share(16, 1), 1),
        (CARD, {}, 20, None, Share(8, 0.5), 2),
        ([{"CPU": 4, "GPU": 4}], {}, 20, 80, Share(1, 1), 4),
        ([{"CPU": 4}, {"CPU": 8, "GPU": 2}], {"gpus_per_trial": 0.3}, 20, 8, Share(1, 0.3), 6),
        (CARD, {"gpus_per_trial": 0, "cpus_per_trial": 4}, 20, 8, Share(4, 0), 4),
    ],
)
def test_shares(nodes, options, trials, gib, share, room):
    assert share_out(nodes, ClusterOptions(**options), trials, gib) == share
    assert share.room(nodes) == room


@pytest.mark.parametrize("options", [{"gpus_per_trial": 1}, {"cpus_per_trial": 3}])
def test_what_no_node_has_is_refused(options):
    with pytest.raises(InputError, match="No node has"):
        share_out([{"CPU": 2}, {"CPU": 2}], ClusterOptions(**options), 5)


def test_the_smallest_card_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert node.card_gib() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 81920; echo 16384; echo '[N/A]'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert node.card_gib() == 16


def test_the_cluster_file_passes_rays_schema():
    schema = json.loads((resources.files("ray") / "autoscaler" / "ray-schema.json").read_text())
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
    share = share_out(nodes, ClusterOptions(gpus_per_trial=0.25), 100)
    assert (share, share.room(nodes)) == (Share(2, 0.25), 16)
