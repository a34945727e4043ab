"""Scores on packs with groups, and work that began before its pack had any."""

import shutil
from pathlib import Path

import pytest

import fewsweep
from benchmarks.bursts import draw_bursts
from fewsweep.models.errors import Replaced
from fewsweep.pipeline.data.pack import Pack
from fewsweep.pipeline.data.storage import LocalFolder
from fewsweep.pipeline.data.transfer import fetch_pack, store_pack
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import sets
from sweeps import HERE

SETTINGS = {"method": "protonet", "episodes": 2, "eval_every": 2, "queries": 3, "val_episodes": 20}
CAVEAT = "holds for photographs like these"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("bursts")
    images = draw_bursts(root / "images")
    fewsweep.pack(images, root / "grouped", size=32)
    fewsweep.pack(images, root / "plain", size=32, no_groups=True)
    return root


@pytest.fixture
def use(made):
    """Puts one of the two packs, which have one digest, at `pack`."""

    def put(name):
        shutil.rmtree("pack", ignore_errors=True)
        shutil.copytree(made / name, "pack")

    return put


def test_remembering_a_burst_scores_chance_across_groups(cli, use):
    train = ["train", "--pack", "pack", "--out", "model", *sets(**SETTINGS), "--json"]
    evaluate = ["evaluate", "model", "--pack", "pack", "--episodes", 100]
    use("plain")
    trained, within = cli(*train).json(), cli(*evaluate, "--json").json()
    assert not trained["grouped"] and not within["grouped"] and within["accuracy"] > 0.35
    assert cli(*evaluate).out.count(CAVEAT) == 1

    use("grouped")
    across, text = cli(*evaluate, "--json").json(), cli(*evaluate, "--unknown").out
    assert across["grouped"] and across["interval"][0] < 0.2 < across["interval"][1] < 0.5
    assert text.count("across groups") == 2 and CAVEAT not in text
    assert cli(*train).json() == trained

    train[4] = "other"
    assert cli(*train).json()["grouped"]
    use("plain")
    assert "validated with other groups" in cli(*train).err


def test_a_copy_of_a_pack_takes_up_its_new_groups(made):
    plain, grouped = (Pack.open(made / name) for name in ("plain", "grouped"))
    stored, digest, grouping = Path("stored"), plain.manifest.digest, grouped.manifest.grouping
    store_pack(plain, LocalFolder(stored))
    with pytest.raises(Replaced):
        fetch_pack(LocalFolder(stored), digest, Path("cache"), grouping)
    for pack in (grouped, plain):  # the second leaves the groups there, for other sweeps
        store_pack(pack, LocalFolder(stored))
    for pack in (grouped, plain):
        fetched = fetch_pack(LocalFolder(stored), digest, Path("cache"), pack.manifest.grouping)
        assert fetched.manifest.splits["val"].groups == pack.manifest.splits["val"].groups


def kinds(name):
    return [trial.score.grouped for trial in read_sweep(Workspace(HERE), name, None).trials]


@pytest.mark.slow
def test_a_sweep_goes_on_as_it_began_and_the_gate_uses_the_groups(cli, use, in_process):
    def sweep(name, trials):
        words = ["--pack", "pack", "--name", name, "--trials", trials, *sets(**SETTINGS)]
        return cli("sweep", "joint", *words)

    use("plain")
    assert sweep("old", 1).out.count(CAVEAT) == 1
    use("grouped")
    assert "began without groups" in sweep("old", 2).err
    assert CAVEAT not in sweep("new", 1).out
    assert (kinds("old"), kinds("new")) == ([False, False], [True])

    promoted = cli("promote", "old", "--json").json()
    assert promoted["grouped"] and promoted["interval"][0] < 0.2 < promoted["interval"][1]
    for each in promoted["finalists"]:
        assert each["val_accuracy"] == each["by_shot"]["1"] < 0.3 and each["by_shot"]["5"] < 0.3
    assert "in the sweep, without groups" in cli("promote", "old").out
    cli("export", "models:/old@champion", "champion")
    card = Path("champion/README.md").read_text()
    assert f"95% interval {promoted['interval'][0]:.1%} to" in card and CAVEAT not in card

    use("plain")
    refused = sweep("new", 2)
    assert refused.code == 2 and "the groups that this work began with" in refused.err


@pytest.mark.slow
def test_a_comparison_goes_on_as_it_began(cli, use, in_process):
    def compare(name, seeds):
        Path("c.yaml").write_text(
            f"{{packs: {{a: pack}}, methods: [protonet], trials: 1, seeds: {seeds}, "
            "settings: {episodes: 2, eval_every: 2, queries: 1, val_episodes: 10}}"
        )
        return cli("compare", "c.yaml", "--name", name, "--out", name).out

    use("plain")
    compare("old", 1)
    use("grouped")
    old, new = compare("old", 2), compare("new", 1)
    assert CAVEAT in old and "different groups" not in old
    assert CAVEAT not in new and "different groups in: a, 1-shot" in new
    told = ["different groups" in Path(name, "protocol.md").read_text() for name in ("old", "new")]
    assert told == [False, True]
