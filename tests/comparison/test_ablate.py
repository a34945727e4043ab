"""Ablations of a real sweep."""

import statistics
from pathlib import Path

import pytest

import fewsweep
from fewsweep.pipeline.search import worker
from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.workspace import Workspace
from sweeps import HERE, scripted, sweep_here

pytestmark = pytest.mark.slow


def test_each_key_is_put_back_and_more_seeds_cost_only_the_new(cli, pack, in_process, monkeypatch):
    Path("s.yaml").write_text(
        "settings: {method: protonet, images: 60, train_way: [2, 3], lr: [0.01, 0.02], "
        "schedule: [halving, cosine], queries: 2, val_episodes: 10}"
    )
    cli("sweep", "s.yaml", "--name", "s", "--pack", pack.folder, "--trials", "1")
    jobs, run_job = [], worker.run_job
    monkeypatch.setattr(
        worker, "run_job", lambda job, *a, **k: jobs.append(job) or run_job(job, *a, **k)
    )
    done = cli("ablate", "s", "--out", "out", "--seeds", "2", "--json").json()
    rows = {row["key"]: row for row in done["rows"]}
    assert {key: (row["value"], row["default"]) for key, row in rows.items()} == {
        "train_way": (3, 5),
        "lr": (0.01, 0.001),
    }
    assert (done["unchanged"], done["split"]) == (["schedule"], "val")
    # The budget in images holds, so wider episodes are fewer.
    assert sorted(
        tuple(job.params[k] for k in ("train_way", "lr", "episodes", "seed")) for job in jobs
    ) == [(*run, seed) for run in ((3, 0.001, 7), (3, 0.01, 7), (5, 0.01, 4)) for seed in (1, 2)]
    workspace = Workspace(HERE)
    runs = [
        t
        for name in workspace.sweep_names()
        if name != "s"
        for t in read_sweep(workspace, name).trials
    ]
    slow = statistics.fmean(t.val_accuracy for t in runs if t.params["lr"] == 0.001)
    assert rows["lr"]["loss"] == pytest.approx(done["accuracy"] - slow)
    assert rows["lr"]["low"] < rows["lr"]["loss"] < rows["lr"]["high"]
    assert r"lr=0.01 $\rightarrow$ 0.001" in Path("out/tables/ablation.tex").read_text()
    digest = read_sweep(workspace, "s").record.pack_digest
    assert not workspace.test_scores(digest)

    jobs.clear()
    tested = cli("ablate", "s", "--out", "out", "--seeds", "3", "--test")
    assert [job.params["seed"] for job in jobs] == [3] * 3
    assert "on the test classes" in tested.out and len(workspace.test_scores(digest)) == 9


def test_it_runs_on_ray_from_python(pack):
    Path("s.yaml").write_text("settings: {method: protonet, lr: [0.01, 0.02]}")
    sweep_here(HERE, "s", pack, space="s.yaml")
    (row,) = fewsweep.ablate("s", out="out", seeds=1).rows
    assert row.key == "lr" and row.loss is not None and row.low is None


def test_a_default_that_fails_gets_a_dash_and_the_reason(cli, pack, tmp_path, in_process):
    space = scripted(
        tmp_path, "assert act != 'well', 'it fails'", "settings: {act: [a, b], lr: [0.01, 0.02]}"
    )
    sweep_here(HERE, "s", pack, space=space)
    lr, act = cli("ablate", "s", "--out", "out", "--seeds", "1", "--json").json()["rows"]
    assert lr["loss"] is not None and act["loss"] is None and "it fails" in act["failure"]


def test_a_winner_at_its_defaults_is_refused(cli, pack, in_process):
    sweep_here(HERE, "s", pack)
    refused = cli("ablate", "s", "--out", "out")
    assert refused.code == 2 and "nothing to put back" in refused.err
