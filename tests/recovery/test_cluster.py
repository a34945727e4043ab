"""A head and two workers with pretend GPUs, and a real S3 server."""

import json
import shutil
from pathlib import Path

import pytest

import fewsweep.models
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, sets
from processes import Command
from servers import Cluster
from sweeps import HERE, assert_accounted_for, assert_as_if_undisturbed, scripted

pytestmark = pytest.mark.slow

# Each step notes where it ran and what it has open. Episodes 3 and 6 wait to be let through.
# `act` is the trial's number, and the head counts its episodes in a buffer, which resumes with it.
WITNESS = """
episode, trial = int(self.episodes) - 1, act
seen = dict(
    trial=int(trial), episode=episode, node=os.environ["TEST_MARK"],
    threads=torch.get_num_threads(), solver=torch.backends.cuda.preferred_linalg_library().name,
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
    space = scripted(mine, WITNESS.format(notes), "sampler: grid\nsettings: {act: [0, 1]}")

    def steps():
        return [json.loads(line) for line in (notes / "steps").read_text().split("\n")[:-1]]

    def at(episode):
        return [step for step in steps() if step["episode"] == episode]

    with Cluster(tmp_path / "nodes") as cluster:
        workers = {node.mark: node for node in (cluster.add_worker(), cluster.add_worker())}
        where = ["--name", "s", "--storage", bucket, "--address", cluster.address]
        arguments = [space, "--pack", "pack", "--trials", 2, *sets(**TINY)]
        refused = Command("sweep", *arguments, *where, cwd=mine, env=cluster.env).finish(2)
        assert "was given a GPU, and cannot use it" in refused.err and not steps()
        where = ["--gpus-per-trial", 0, *where]
        driver = Command("sweep", *arguments, *where, cwd=mine, env=cluster.env)
        driver.wait_until(lambda: len(at(3)) == 2)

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
        assert_an_unfit_cluster_is_refused_before_any_trial(cluster, pack, bucket, mine)
    shutil.rmtree(mine)
    (notes / "6").touch()
    assert "It is not running" in cli("status", "s", "--storage", bucket).out

    with Cluster(tmp_path / "new nodes", autoscaled=1) as cluster:
        where[-1] = cluster.address
        Command("sweep", *where, cwd=tmp_path, env=cluster.env).finish()
    assert len(at(0)) == 2
    sweep = assert_accounted_for(HERE, "s", 2)
    assert_as_if_undisturbed(HERE, sweep, lost["trial"], pack, tmp_path / "plain")
    promoted = cli("promote", "s", "--storage", bucket, "--workspace", "laptop", "--json")
    assert promoted.json()["finalists"][0]["trial"] == sweep.best.number

    checkout = Path(fewsweep.models.__file__).parents[1]
    for step in steps():
        assert (step["threads"], step["solver"]) == (1, "Cusolver")
        assert step["code"]
        assert not [file for file in step["code"] if Path(file).is_relative_to(checkout)]
        assert step["shards"]
        assert all(f"home-{step['node']}/.cache/fewsweep/" in file for file in step["shards"])


def assert_an_unfit_cluster_is_refused_before_any_trial(cluster, pack, bucket, folder):
    cluster.add_worker(AWS_SECRET_ACCESS_KEY="wrong")

    def start(name, env):
        arguments = ["sweep", "ndpnet", "--pack", pack.folder, "--name", name, *sets(**TINY)]
        arguments += ["--storage", bucket, "--address", cluster.address]
        return Command(*arguments, cwd=folder, env=cluster.env | env)

    cut_off, stranger = start("a", {}), start("b", {"RAY_AUTH_TOKEN": "wrong"})
    assert "Check the bucket" in cut_off.finish(2).err.partition("On the node")[2]
    assert "needs its token" in stranger.finish(2).err
    assert "Traceback" not in cut_off.err + stranger.err
    assert read_sweep(Workspace(folder / HERE), "a").trials == ()
