"""A sweep among files that were damaged, or replaced, behind its back."""

import shutil
from pathlib import Path

import pytest

from fewsweep.models.errors import Replaced
from fewsweep.pipeline.data.pack import SplitImages
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, make_pack, make_trainer, sets
from sweeps import HERE, assert_accounted_for, scripted, sweep_here

QUICK = {"method": "protonet", "eval_every": 8}
TRIALS = HERE / "sweeps/birds/trials"


@pytest.fixture
def birds(pack):
    Path("space.yaml").write_text("pruning: none\nsettings: {lr: {low: 1e-4, high: 1e-3}}")
    return sweep_here(HERE, "birds", pack, 3, "space.yaml", **QUICK)


def test_one_damaged_study_hides_no_other_sweep(cli, pack, birds):
    sweep_here(HERE, "cars", pack, **QUICK)
    study = HERE / "sweeps/birds/study.db"
    study.write_bytes(study.read_bytes()[:5000])
    listed = cli("status", "--json").json()
    assert [sweep["name"] for sweep in listed["sweeps"]] == ["cars"]
    assert "still models" in listed["unreadable"]["birds"]
    assert "is damaged" in cli("status").out
    again = cli("sweep", "space.yaml", "--pack", pack.folder, "--name", "birds", *sets(**TINY))
    assert again.code == 2 and len(list(TRIALS.iterdir())) == 3


def test_a_damaged_study_is_read_from_its_copy(cli, birds):
    shutil.copytree(HERE / "sweeps", "storage/sweeps")
    own, stored = (Path(root, "sweeps/birds/study.db") for root in (HERE, "storage"))
    whole = own.read_bytes()
    for damaged, intact in ((own, stored), (stored, own)):
        damaged.write_bytes(b"damaged")
        intact.write_bytes(whole)
        assert read_sweep(Workspace(HERE), "birds", "storage").trials == birds.trials


@pytest.mark.slow
def test_promote_passes_over_what_is_damaged_or_was_trained_on_another_pack(cli, images, birds):
    best, second, third = birds.ranking
    (HERE / "sweeps/birds/lease.json").write_bytes(b"")
    (TRIALS / f"{second.number:04d}/model.safetensors").write_bytes(b"cut")
    shutil.rmtree(folder := TRIALS / f"{best.number:04d}")
    other = make_pack(images, Path("other"), splits="10/5/5", seed=1)
    list(make_trainer(other, folder, **best.params).run())
    promoted = cli("promote", "birds", "--json")
    assert [each["trial"] for each in promoted.json()["finalists"]] == [third.number]
    assert f"Trial {second.number} is passed over" in promoted.err
    assert f"trained on the pack {other.manifest.digest[:12]}" in promoted.err
    assert cli("report", "birds", "--out", "r", "--test", "--json").json()["test"] == []
    shutil.rmtree(TRIALS / f"{third.number:04d}")
    assert "No finalist" in cli("promote", "birds").err


def test_an_open_pack_notices_that_it_was_packed_again(images, caplog):
    first = make_pack(images, Path("pack"), splits="10/5/5")
    make_pack(images, Path("pack"), splits="10/5/5", seed=1)
    assert f"replaces the pack {first.manifest.digest[:12]}" in caplog.text
    with pytest.raises(Replaced, match="packed again"):
        SplitImages(first, "val")


def test_packing_again_stops_a_sweep_and_costs_no_trial(cli, in_process, images, tmp_path):
    """Its one worker also has no share of a GPU, and a trial's error only mentions CUDA."""
    first = make_pack(images, tmp_path / "pack", splits="10/5/5")
    make_pack(images, tmp_path / "second", splits="10/5/5", seed=1)
    swap = f"""
        here = pathlib.Path({str(tmp_path)!r})
        if not (here / "first").exists():
            (here / "pack").rename(here / "first")
            (here / "second").rename(here / "pack")
        if act == "cuda":
            raise ValueError("this needs CUDA")
    """
    space = scripted(
        tmp_path, swap, "sampler: grid\nsettings: {act: [well, cuda], lr: [1e-3, 2e-3, 3e-3]}"
    )
    words = ["sweep", space, "--pack", "pack", "--name", "birds", *sets(**TINY, eval_every=8)]
    stopped = cli(*words, "--gpus-per-trial", 0)
    assert stopped.code == 1 and f"and not {first.manifest.digest[:12]}" in stopped.err
    states = [trial.state for trial in read_sweep(Workspace(HERE), "birds").trials]
    assert states == ["complete", "unfinished"]
    make_pack(images, tmp_path / "pack", splits="10/5/5")
    assert cli(*words, "--gpus-per-trial", 0).code == 0
    assert assert_accounted_for(HERE, "birds", 6).count("failed") == 3
