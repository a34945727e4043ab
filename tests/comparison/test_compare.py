"""Whole comparisons, on real studies, checkpoints and MLflow."""

import csv
import re
import shutil
import statistics
from collections import Counter
from pathlib import Path

import pytest
import yaml

from fewsweep.pipeline.search.lookup import read_sweep
from fewsweep.pipeline.tracking.store import open_client
from fewsweep.pipeline.training.protocols import PROTOCOLS, Protocol, Training
from fewsweep.pipeline.training.protocols import Testing as Scoring
from fewsweep.pipeline.workspace import Workspace
from helpers import make_pack
from sweeps import HERE

pytestmark = pytest.mark.slow

SETTINGS = {"episodes": 2, "eval_every": 2, "queries": 1, "val_episodes": 10}
MINE = """
from fewsweep.models.custom import Head, Method

class Dot(Head):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def compare(self, support, queries):
        return queries.flatten(1) @ support.means().flatten(1).T * self.scale

    def loss(self, support, queries, labels):
        import torch
        return super().loss(support, queries, labels) * (float("nan") if FAILS else 1)

class Mine(Method):
    encoder: str = "conv4"
    scale: float = 0.1

    def build_head(self, shape):
        return Dot(self.scale)
"""


def text(**changes):
    file = {"packs": {"birds": "a.pack"}, "methods": ["protonet"], "trials": 2, "seeds": 2}
    return yaml.safe_dump(file | {"settings": SETTINGS} | changes, sort_keys=False)


def write_mine(fails="False"):
    Path("paper/mine.py").write_text(MINE.replace("FAILS", fails))


def scores(result):
    keys = ("method", "pack", "trained_on", "shot", "test_accuracies", "untuned")
    return [[cell[key] for key in keys] for cell in result.json()["cells"]]


def test_a_table_is_of_equal_searches_and_new_seeds_and_can_be_repeated(compare, cli):
    write_mine()
    methods = ["protonet", {"mine.py": {"scale": [0.1, 1]}}]
    packs = {"R&D_1": "a.pack", "=cars": "b.pack"}
    done = compare(text(packs=packs, methods=methods, trials=3, transfer=[["r&d_1", "=cars"]]))
    assert done.code == 0, done.err
    assert "To run, for 4 cells: 12 trials, 16 final runs, 24 test scores." in done.err
    cells = done.json()["cells"]
    pairs = [("R&D_1", "R&D_1"), ("=cars", "=cars"), ("R&D_1", "=cars")]
    assert [(c["trained_on"], c["pack"], c["method"]) for c in cells] == [
        (*pair, method) for pair in pairs for method in ("protonet", "mine")
    ]
    # No test class is read until every search has ended.
    assert done.jobs == done.trained + done.scored

    recipes = set()
    for cell in cells:
        search = read_sweep(Workspace(HERE), cell["sweep"])
        assert len(search.trials) == cell["trials"] == 3
        assert cell["settings"].items() <= search.best.params.items()
        recipes.add(tuple((t.params["lr"], t.params["schedule"]) for t in search.trials))
        assert cell["mean"] == statistics.fmean(cell["test_accuracies"])
        assert cell["sd"] == statistics.stdev(cell["test_accuracies"])
    assert len(recipes) == 1

    # A score is that of `evaluate` on a run with the chosen settings and a new seed.
    crossed = cells[-1]
    job = next(
        job
        for job in done.scored
        if (crossed["settings"] | {"seed": 2}).items() <= job.params.items()
        and job.requirements.pack_digest == crossed["digest"] != job.trained_on
    )
    model = Path(job.requirements.folder, "trials", "0001")
    alone = cli("evaluate", model, "--pack", "paper/b.pack", "--json").json()
    assert alone["accuracy"] == crossed["test_accuracies"][1]

    rows = list(csv.DictReader(Path("out/tables/comparison.csv").read_text().splitlines()))
    assert [float(row["mean"]) for row in rows] == [cell["mean"] for cell in cells]
    assert rows[-1]["pack"] == "'=cars"
    assert r"R\&D\_1" in Path("out/tables/comparison.tex").read_text()
    assert Path("out/tables/comparison.md").read_text().count("**") == 2 * sum(
        cell["is_best"] for cell in cells
    )
    protocol = Path("out/protocol.md").read_text().replace("\\", "")
    assert "every method had 3 trials" in protocol and "val_episodes at 10" in protocol
    assert all(Path(file).is_file() for file in done.json()["files"])

    assert cli("status", "paper", "--json").json()["cells"] == cells
    listed = cli("status").out
    assert "paper" in listed and "shot" not in listed
    client = open_client(Workspace(HERE))
    assert {each.name for each in client.search_experiments()} == {"Default", "paper"}
    runs = client.search_runs([client.get_experiment_by_name("paper").experiment_id])
    assert sum("fewsweep.trial" in run.data.tags for run in runs) == len(done.trained)

    # Passed on, without the method's file, and with the packs beside it.
    shutil.move(done.json()["repeat"], "paper")
    Path("paper/mine.py").unlink()
    shutil.move("paper", "elsewhere")
    again = compare(file="elsewhere/repeat.yaml", name="again", out="out2")
    assert scores(again) == scores(done)
    assert {job.params["seed"] for job in again.trained} == {1, 2}


def test_what_is_added_costs_only_what_is_new(compare):
    def trained(result):
        assert result.code == 0, result.err
        return Counter((job.params["method"], job.params["seed"]) for job in result.trained)

    first = compare(text(trials=1))
    assert trained(first) == {("protonet", seed): 1 for seed in (0, 1, 2)}
    (cell,) = first.json()["cells"]
    assert cell["untuned"] == cell["mean"] and cell["among_best"]
    assert not compare().jobs

    grown = {"trials": 1, "seeds": 3}
    assert trained(compare(text(**grown))) == {("protonet", 3): 1}
    grown["methods"] = ["dn4", "protonet"]
    assert trained(compare(text(**grown))) == {("dn4", seed): 1 for seed in range(4)}

    shutil.move("paper/a.pack", "paper/moved")
    grown["packs"] = {"CUB": "moved", "cars": "b.pack"}
    more = compare(text(**grown))
    assert {job.requirements.pack_digest for job in more.jobs} == {
        more.json()["cells"][-1]["digest"]
    }
    crossed = compare(text(**grown, transfer=[["CUB", "cars"]]))
    assert (len(crossed.trained), len(crossed.scored)) == (0, 6)

    longer = compare(text(**grown | {"trials": 2}))
    assert [job.number for job in longer.trained if job.params["seed"] == 0] == [1] * 4
    assert "were also read" in Path("out/protocol.md").read_text()
    back = compare(text(trials=1, packs={"birds": "moved"}))
    assert not back.jobs and scores(back) == scores(first)


def test_a_change_that_would_mix_unlike_cells_is_refused(compare, cli):
    write_mine()
    begun = {"methods": ["mine.py"], "trials": 1, "seeds": 1}
    first = compare(text(**begun))
    assert "mine keeps its default scale" in first.err and first.json()["cells"][0]["sd"] is None
    assert (
        "episodes was 2 and is now 3"
        in compare(text(**begun, settings=SETTINGS | {"episodes": 3})).err
    )
    assert "ran on another pack 'birds'" in compare(text(**begun, packs={"birds": "b.pack"})).err
    write_mine("0")
    changed = compare(text(**begun))
    assert changed.code == 2 and "ran other code for mine" in changed.err
    assert "is a comparison" in cli("sweep", "joint", "--name", "paper").err
    assert "is a sweep" in compare(name=first.json()["cells"][0]["sweep"]).err


@pytest.mark.parametrize(
    ("fails", "reason"),
    [("torch.initial_seed() // 10**9 == 2", "Trial 1 of"), ("True", "No trial of")],
)
def test_a_failure_costs_its_cell_and_is_never_averaged_away(compare, fails, reason):
    write_mine(fails)
    done = compare(text(methods=["mine.py", "protonet"], trials=1))
    failed, other = done.json()["cells"]
    assert done.code == 1 and "lacks 1 of its cells" in done.err
    assert (failed["mean"], failed["among_best"], other["among_best"]) == (None, False, True)
    assert reason in failed["reason"] and "diverged" in Path("out/report.html").read_text()
    assert not compare().jobs
    shutil.rmtree(HERE / re.search(r"delete (\S+) in the workspace", failed["reason"])[1])
    assert compare().trained


def test_a_head_of_one_way_is_refused_before_any_trial(compare):
    write_mine("labels.new_ones(4) @ support.means()[:, 0, 0, 0].long() < -1e9")
    refused = compare(
        text(methods=["mine.py"], settings=SETTINGS | {"train_way": [4, 5], "way": 4})
    )
    assert (refused.code, refused.jobs) == (2, []) and "mine.py fails with" in refused.err


def test_a_lost_checkpoint_or_record_says_how_to_go_on(compare):
    first = compare(text(trials=1))
    (HERE / "comparisons/paper/comparison.json").write_text("")
    assert "Delete it, and run `compare` again" in compare().err
    (HERE / "comparisons/paper/comparison.json").unlink()
    (final,) = HERE.glob("sweeps/*-seeds-*")
    (final / "trials/0000/model.safetensors").write_text("")
    damaged = compare()
    assert (
        not damaged.trained and f"Delete {final.resolve()}" in damaged.json()["cells"][0]["reason"]
    )
    shutil.rmtree(final)
    assert scores(compare()) == scores(first)


def test_a_pack_of_test_classes_alone_is_only_tested_on(compare, two_packs):
    make_pack(two_packs / "b", Path("paper/target.pack"), splits="0/0/100%")
    file = {"packs": {"birds": "a.pack", "scans": "target.pack"}, "trials": 1, "seeds": 1}
    for transfer in ([], [["birds", "scans"], ["scans", "birds"]]):
        refused = compare(text(**file, transfer=transfer))
        assert refused.code == 2 and "`transfer: [[birds, scans]]`" in refused.err
    done = compare(text(**file, transfer=[["birds", "scans"]]))
    cells = [(c["trained_on"], c["pack"], c["mean"] > 0) for c in done.json()["cells"]]
    assert cells == [("birds", "birds", True), ("birds", "scans", True)]
    said = Path("out/protocol.md").read_text()
    assert "15 classes, all for testing" in said and "For each data set" not in said
    assert scores(compare(file="out/repeat.yaml", name="again", out="again")) == scores(done)


def test_a_file_is_listed_twice_with_other_settings(compare):
    write_mine()
    methods = [{"mine.py": {"scale": 1}}, {"mine.py": {"scale": 2, "name": "Ours & More"}}]
    alone = compare(text(methods=methods[:1], trials=1, seeds=1))
    done = compare(text(methods=methods, trials=1, seeds=1))
    assert scores(done)[0] == scores(alone)[0] and len(done.jobs) == len(alone.jobs)
    assert [(c["row"], c["settings"]["scale"], c["sweep"]) for c in done.json()["cells"]] == [
        ("mine (scale=1)", 1, "paper-birds-1shot-mine"),
        ("Ours & More", 2, "paper-birds-1shot-mine-2"),
    ]
    assert "Ours \\& More &" in Path("out/tables/comparison.tex").read_text()
    assert "For Ours \\& More we fixed scale at 2" in Path("out/protocol.md").read_text()
    assert scores(compare(file="out/repeat.yaml", name="again", out="again")) == scores(done)
    swapped = compare(text(methods=methods[::-1], trials=1, seeds=1))
    assert swapped.code == 2 and "began with other settings" in swapped.err


def test_the_earlier_frn_protocol_is_not_mixed_with_todays(compare, monkeypatch):
    file = {"settings": SETTINGS | {"protocol": "frn", "train_shot": 1}, "trials": 1, "seeds": 1}
    with monkeypatch.context() as earlier:
        earlier.setitem(PROTOCOLS, "frn", lambda shot: Protocol(Training({}), Scoring(1, 10)))
        earlier.setattr("fewsweep.pipeline.search.launch.VERSION", "")
        first = compare(text(**file))
        assert scores(compare()) == scores(first)
        refused = compare(text(**file | {"seeds": 2}))
    assert refused.code == 2 and "trained and tested in another way" in refused.err
