"""`run` on data that has grown keeps the champion's split, and finds conflicts before training."""

import shutil
from pathlib import Path

import pytest

from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from fewsweep.pipeline.data.splits import EarlierSplit
from helpers import noise_folders
from sweeps import HERE

SETTINGS = {"method": "protonet", "way": 2, "queries": 1, "episodes": 1, "val_episodes": 2}
QUICK = ["--size", 40, "--trials", 1, *(f"--set={k}={v}" for k, v in SETTINGS.items())]


def classes(count):
    return {f"class{n}": 3 for n in range(count)}


def drawn(folder, earlier=None):
    return plan_pack(Path(folder), PackOptions(), earlier=earlier).classes


def is_kept(old, new):
    return all(set(old[split]) < set(new[split]) for split in old)


def test_a_sweep_on_grown_data_challenges_the_champion(cli, in_process):
    def run(name, *options):
        return cli("run", "photos", *QUICK, "--name", name, *options, "--json")

    noise_folders(Path("all"), classes(21))
    for name in classes(8):
        shutil.copytree(f"all/{name}", f"photos/{name}")
    old = run("old").json()["pack"]["splits"]
    shutil.copytree("all", "photos", dirs_exist_ok=True)
    assert set(old["train"]) & set(drawn("photos")["val"])

    cli("pack", "photos", "afresh", "--size", 32)
    for options, obstacle in (
        (["--splits", "afresh"], "trained on the validation classes"),
        (["--set", "shot=2"], "chosen for 2-way 1-shot"),
        (["--size", 32], "takes 40 px"),
    ):
        refused = run("new", "--model", "old", *options)
        assert refused.code == 2 and obstacle in refused.err
    assert not (HERE / "sweeps/new").exists()

    new = run("new", "--start-from", "old", "--model", "old").json()
    assert is_kept(old, new["pack"]["splits"]) and new["promote"]["comparison"]["classes"] == 5
    assert is_kept(old, run("apart", "--start-from", "old").json()["pack"]["splits"])

    # Another split takes over as the champion's, and the sweep still resumes on its own.
    assert run("forced", "--model", "old", "--splits", "afresh", "--force").code == 0
    again = run("new", "--start-from", "old", "--model", "old", "--force").json()
    assert again["pack"] == new["pack"]

    for weights in HERE.glob("artifacts/**/*.safetensors"):
        weights.write_bytes(b"")
    assert "does not load" in run("last", "--model", "old").err
    assert not (HERE / "sweeps/last").exists()


@pytest.mark.parametrize("own", ["val", "test"])
def test_train_classes_that_serve_as_another_split_stay_there(own):
    noise_folders(Path("old/train"), classes(10))
    noise_folders(Path("new/train"), classes(40))
    noise_folders(Path("old", own), {"x": 2})
    noise_folders(Path("new", own), {"x": 2, "y": 2})
    old = drawn("old")
    assert not is_kept(old, drawn("new"))
    new = drawn("new", EarlierSplit("digest", old))
    assert is_kept(old, new) and new[own] == ["x", "y"]


def test_the_split_of_other_classes_is_not_followed():
    noise_folders(Path("photos"), classes(9))
    other = EarlierSplit("digest", {"train": list("abcdefg"), "val": ["h"], "test": ["i"]})
    assert drawn("photos", other) == drawn("photos")
