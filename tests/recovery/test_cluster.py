"""A head and two workers with pretend GPUs, and a real S3 server."""

import json
import shutil
from pathlib import Path

import yaml

import fewsweep.models
from fewsweep.pipeline.search.stored import read_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, sets
from processes import Command
from servers import Cluster
from sweeps import HERE, assert_accounted_for, assert_as_if_undisturbed, scripted

# Each step notes where it ran and what it has open, and episode 3 and 6 wait to be let through.
WITNESS = """
frame = sys._getframe()
while "episodes" not in frame.f_locals:
    frame = frame.f_back
episode, trial = frame.f_locals["episodes"].start, str(frame.f_locals["self"].folder)[-1]
seen = dict(
    trial=int(trial), episode=episode, node=os.environ["TEST_MARK"],
    threads=torch.get_num_threads(),
    code=[m.__file__ for name, m in sys.modules.items() if name.startswith("fewsweep.")],
    shards=[m.path for m in psutil.Process().memory_maps() if m.path.endswith(".arrow")],
)
with open("{0}/steps", "a") as file:
    file.write(json.dumps(seen) + "\\n")
while episode in (3, 6) and not os.path.exists(f"{0}/{{episode}}"):
    time.sleep(.05)
"""


def test_a_sweep_outlives_a_node_and_then_its_driver(cli, pack, bucket, tmp_path):
    notes, mine = tmp_path / "notes", tmp_path / "driver"
    notes.mkdir()
    (notes / "steps").touch()
    shutil.copytree(pack.folder, mine / "pack")
    space = scripted(mine, WITNESS.format(notes))

    def steps():
        return [json.loads(line) for line in (notes / "steps").read_text().split("\n")[:-1]]

    def at(episode):
        return [step for step in steps() if step["episode"] == episode]

    with Cluster(tmp_path / "nodes") as cluster:
        workers = {node.mark: node for node in (cluster.add_worker(), cluster.add_worker())}
        for node in workers.values():
            node.wait_for("node")
        where = ["--name", "s", "--storage", bucket, "--address", cluster.address]
        arguments = [space, "--pack", "pack", "--trials", 2, *sets(**TINY)]
        driver = Command("sweep", *arguments, *where, cwd=mine, env=cluster.env)
        driver.wait_until(lambda: len(at(3)) == 2)
        assert "finds no GPU" in driver.err

        lost = at(3)[0]
        workers.pop(lost["node"]).kill()
        driver.wait_for(f"Trial {lost['trial']} lost its worker")
        assert "already running" in cli("sweep", *where, "--workspace", "another").err
        (notes / "3").touch()
        (notes / "6").touch()
        driver.wait_until(lambda: len(at(7)) == 1)
        (notes / "6").unlink()
        driver.wait_until(lambda: len(at(6)) == 2)
        moved = [step for step in steps() if step["trial"] == lost["trial"]]
        assert [step["episode"] for step in moved] == [0, 1, 2, 3, 3, 4, 5, 6]
        assert {step["node"] for step in moved[4:]} == set(workers)

        driver.wait_until(lambda: read_sweep(Workspace(HERE), "s", bucket).best)
        driver.kill()
    shutil.rmtree(mine)
    (notes / "6").touch()
    assert "It is not running" in cli("status", "s", "--storage", bucket).out

    with Cluster(tmp_path / "new nodes") as cluster:
        cluster.add_worker().wait_for("node")
        where[-1] = cluster.address
        Command("sweep", *where, cwd=tmp_path, env=cluster.env).finish()
    assert len(at(0)) == 2
    sweep = assert_accounted_for(HERE, "s", 2)
    assert_as_if_undisturbed(HERE, sweep, lost["trial"], pack, tmp_path / "plain")
    promoted = cli("promote", "s", "--storage", bucket, "--workspace", "laptop", "--json")
    assert promoted.json()["trial"] == sweep.best.number

    checkout = Path(fewsweep.models.__file__).parents[1]
    for step in steps():
        assert step["threads"] == 1
        assert step["code"]
        assert not [file for file in step["code"] if Path(file).is_relative_to(checkout)]
        assert step["shards"]
        assert all(f"home-{step['node']}/.cache/fewsweep/" in file for file in step["shards"])


def test_what_would_go_wrong_is_refused_before_any_trial(pack, bucket, tmp_path):
    kinds = {
        "head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 8, "GPU": 1}, "node_config": {}, "max_workers": 2},
    }
    plan = tmp_path / "plan.yaml"
    plan.write_text(
        yaml.safe_dump(
            {
                "cluster_name": "test",
                "provider": {"type": "readonly"},
                "head_node_type": "head",
                "available_node_types": kinds,
            }
        )
    )

    with Cluster(tmp_path / "nodes", autoscaling_config=str(plan)) as cluster:

        def refusal(*options, env=cluster.env):
            arguments = ["sweep", "ndpnet", "--pack", pack.folder, "--name", "s", *sets(**TINY)]
            arguments += ["--storage", bucket, "--address", cluster.address, *options]
            command = Command(*arguments, cwd=tmp_path, env=env).finish(2)
            assert "Traceback" not in command.err
            return command.err

        node = cluster.add_worker(AWS_SECRET_ACCESS_KEY="wrong")
        assert "8 CPUs and 1 GPUs. Lower" in refusal("--cpus-per-trial", 9)
        node.wait_for("node")
        assert "Check the bucket" in refusal("--cpus-per-trial", 1).partition("On the node")[2]
    assert read_sweep(Workspace(HERE), "s").trials == ()
