"""Each claim of the protocol, with a comparison that makes it false."""

import json
from pathlib import Path

import pytest
import torch
import yaml

from fewsweep.models.probes import ignores_encoder_setting, loads_weights
from fewsweep.pipeline.comparison.records import ComparisonRecord, ComparisonState
from fewsweep.pipeline.reporting.comparison_page import findings, published_table
from fewsweep.pipeline.reporting.comparison_table import main_table
from fewsweep.pipeline.reporting.protocol import protocol
from fewsweep.pipeline.reporting.report.parts import split_bold
from fewsweep.pipeline.training import scores
from fewsweep.pipeline.training.config import TrialConfig
from fewsweep.pipeline.workspace import Workspace
from helpers import evaluation, make_trainer
from sweeps import HERE

OWN = """
import torch
from fewsweep.models.custom import Head, Method

class Dot(Head):
    def compare(self, support, queries):
        queries = queries.flatten(1)
        return ({queries}) @ support.means().flatten(1).T / 64

class Mine(Method):
    encoder: str = "conv4"
    {declared}

    def build_encoder(self):
        layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), {norm})
        {more}
        return layers

    def build_head(self, shape):
        return Dot()
"""
LOADS = "layers[0].load_state_dict(torch.load(FILE))"
CENTRED = "queries - queries.mean(0)"


def own_method(file="mine.py", queries="queries", declared="", norm="", more=""):
    torch.save(torch.nn.Conv2d(3, 8, 8, 8).state_dict(), "w.pt")
    more = more.replace("FILE", repr(str(Path("w.pt").resolve())))
    Path(file).write_text(OWN.format(queries=queries, declared=declared, norm=norm, more=more))
    return file


@pytest.mark.parametrize(
    ("parts", "is_transductive"),
    [
        ({}, False),
        ({"queries": "queries + torch.randn_like(queries) / 100"}, False),
        ({"declared": "transductive: bool = False"}, False),
        ({"declared": "transductive: bool = True"}, True),
        ({"queries": CENTRED}, True),
        ({"queries": "queries + queries[torch.randperm(len(queries))]"}, True),
        ({"norm": "torch.nn.BatchNorm2d(8, track_running_stats=False)"}, True),
    ],
)
def test_a_score_says_whether_its_queries_were_mixed(pack, tmp_path, parts, is_transductive):
    trainer = make_trainer(pack, tmp_path / "model", method=own_method(**parts), episodes=1)
    ((_, scored),) = trainer.run()
    assert scored.score.transductive == ("transductive" in str(scored.score)) == is_transductive


@pytest.mark.parametrize(
    ("more", "loads", "ignores"),
    [
        ("", False, True),
        (LOADS, True, True),
        ("torch.manual_seed(1); layers[0].reset_parameters()", False, True),
        (f"torch.manual_seed(1); {LOADS}", True, True),
        ("torch.nn.init.dirac_(layers[0].weight)", False, True),
        ("layers = super().build_encoder()", False, False),
        ("getattr(self, 'encoder', 'conv4')", False, False),
    ],
)
def test_what_an_own_encoder_does_is_found_by_building_it(more, loads, ignores):
    method = TrialConfig.parse({"method": own_method(more=more)}).method
    before = torch.get_rng_state()
    assert loads_weights(method) == loads and torch.get_rng_state().equal(before)
    assert ignores_encoder_setting(method) == ignores


@pytest.mark.slow
def test_a_real_comparison_owns_up(compare, cli):
    own_method("paper/mine.py", queries=CENTRED, more=LOADS)
    settings = {"episodes": 2, "eval_every": 2, "queries": 1, "val_episodes": 10}
    file = {
        "packs": {"birds": "a.pack"},
        "methods": [{"protonet": {"encoder": "conv4"}}, "mine.py"],
        "trials": 2,
        "seeds": 1,
    }
    ignored = compare(yaml.safe_dump(file | {"settings": settings | {"encoder": "conv4"}}))
    assert ignored.code == 2 and "would ignore encoder=conv4" in ignored.err
    done = compare(yaml.safe_dump(file | {"settings": settings}))
    assert [(c["transductive"], c["pretrained"]) for c in done.json()["cells"]] == [
        (False, None),
        (True, "encoder of mine"),
    ]
    assert "mine (transductive) †" in Path("out/tables/comparison.md").read_text()
    printed = Path("out/tables/as-published.md").read_text()
    assert "| protonet | conv4 | 112,832 |" in printed and "† | own | 1,544 |" in printed
    assert "mine (transductive) †" in cli("status", "paper-birds-1shot-mine").out
    said = Path("out/protocol.md").read_text().replace("\\", "")
    assert "depended on the other queries for mine." in said
    assert "mine started from pretrained weights" in said
    assert "For protonet we fixed encoder at conv4" in said and said.count("encoder at") == 1
    assert "eval_view at crop" in said and "eval_view in" not in said and "optimiser in" in said
    assert "Only then" in said and "Outside this comparison" not in said

    assert cli("report", "paper-birds-1shot-protonet", "--test", "--out", "report").code == 0
    model = next(HERE.glob("sweeps/*mine-seeds-*/trials/0000"))
    assert "†" in cli("evaluate", model, "--pack", "paper/a.pack", "--episodes", "5").out
    cli("evaluate", model, "--pack", "paper/a.pack", "--episodes", "5", "--split", "val")
    compare()
    said = Path("out/protocol.md").read_text()
    assert "read 1 time by fewsweep report and 1 time by fewsweep evaluate." in said
    assert "Only then" not in said


def made_up(top=None, choice=None, score=None, means=(0.6, 0.4, 0.598)):
    """A finished comparison of three methods, with fields of each of its parts changed."""
    chosen = {
        "trial": 1,
        "tuned": {"images": 900, "lr": 0.01, "k": 1},
        "untuned": {"images": 900, "lr": 0.001, "k": 1},
        "runtime": {},
        "searched": {"lr": [0.001, 0.01], "k": [1, 3]},
        "varied": ["lr", "k"],
        "listed": True,
        "val_accuracies": [0.3, 0.5, 0.4],
        "pruned": 1,
        "failed": 0,
        "seconds": 10,
    }
    cells = [
        {"method": m, "pack": "p", "shot": 1, "choice": chosen | (choice or {})} for m in "abc"
    ]
    fields = {"id": "", "started": 0, "trials": 3, "seeds": 3, "pruning": "strict", "cells": cells}
    fields["transfer"] = []
    fields["versions"] = dict.fromkeys(("fewsweep", "torch", "optuna"), "1")
    fields["packs"] = {"p": {"location": "", "digest": "d", "description": "birds"}}
    record = ComparisonRecord.model_validate_json(json.dumps(fields | (top or {})))
    for cell, mean in zip(record.cells, means, strict=True):
        record.searches[record.key(cell)] = cell.method
        for runs, loss in zip(record.distinct_final_runs(cell), (0, 0.1), strict=False):
            for seed in range(record.seeds):
                accuracy = mean - loss + (seed - 1) / 100
                record.readings[record.reading_key(runs, seed, "p")] = scores.TestScore(
                    score=evaluation(1, accuracy).score.model_copy(
                        update={"interval": [0, 1]} | (score or {})
                    ),
                    by_class=(accuracy - 0.1, accuracy, accuracy + 0.1),
                    seconds=1,
                )
    return record


@pytest.mark.parametrize(
    ("claim", "changes", "instead"),
    [
        ("had 3 trials", {"choice": {"val_accuracies": [0.3, 0.5]}}, "had 2 trials"),
        (
            "budget of 900 images",
            {"choice": {"tuned": {"episodes": 7, "lr": 1, "k": 1}}},
            "7 episodes",
        ),
        (
            "validation classes. The first trial ran",
            {"choice": {"tuned": {"images": 900, "lr": 1, "k": 1, "classify_epochs": 2}}},
            "leaves out a first phase",
        ),
        (
            "validation classes. The first trial ran",
            {"choice": {"tuned": {"images": 900, "lr": 1, "k": 1, "encoder_from": "/m@1"}}},
            "started from one earlier model's",
        ),
        ("the second ran one recipe", {"choice": {"listed": False}}, "allow. The others were"),
        ("drawn at random.", {"choice": {"val_accuracies": [0.5] * 9}}, "and then by TPE"),
        ("drawn at random", {"choice": {"fixed": {"tune_blocks": 2}}}, "by fewsweep's sampler"),
        ("k in {1, 3}", {"choice": {"varied": ["lr"]}}, "fixed k at 1"),
        ("k in {1, 3}", {"choice": {"varied": None}}, "searched lr in {0.001, 0.01}."),
        ("Only then", {"score": {"interval": None}}, "These runs were scored"),
        ("best quarter", {"top": {"pruning": "asha"}}, "best half"),
        ("3 were stopped", {"top": {"pruning": "none"}}, "The searches took"),
        ("were stopped. The searches", {"choice": {"failed": 2}}, "6 trials failed"),
        ("under 3 new seeds", {"top": {"seeds": 2}}, "under 2 new seeds"),
        ("10 5-way episodes", {"score": {"way": 7}}, "10 7-way episodes"),
        ("No query's label depended", {"score": {"transductive": True}}, "for a, b and c."),
        ("queries. A column's", {"score": {"grouped": True}}, "came from different groups"),
        (
            "(birds). For each",
            {"choice": {"pretrained": "hf:x"}},
            "a started from the pretrained hf:x",
        ),
    ],
)
def test_a_claim_goes_when_it_is_false(claim, changes, instead):
    true, false = (
        protocol(Workspace(HERE), ComparisonState("c", made_up(**each), {}))
        for each in ({}, changes)
    )
    assert claim in true and claim not in false and instead in false


def test_only_the_highest_mean_is_bold_and_each_gap_has_its_interval():
    record = made_up()
    cells = [split_bold(row[1]) for row in main_table(record).cells]
    assert cells == [
        ("60.0 ± 1.0", " (50.0)"),
        ("", "40.0 ± 1.0 (30.0)"),
        ("", "59.8 ± 1.0‡ (49.8)"),
    ]
    best, behind, tied = findings(record)
    assert (
        "gained 10.0 points (95% interval 7.7 to 12.3) on its defaults, and it is the best" in best
    )
    assert behind.endswith("20.0 points (95% interval 17.7 to 22.3) behind the best.")
    assert tied.endswith("behind the best, which the table's test cannot tell from noise.")


def test_the_papers_table_has_the_interval_over_episodes():
    record = made_up(choice={"tuned": {"images": 900, "lr": 1, "k": 1, "encoder": "conv4"}})
    assert published_table(record).cells[0] == ["a", "conv4", "–", "60.00 ± 1.00"]
    record.readings.pop(next(iter(record.readings)))
    assert published_table(record).cells[0][-1] == "–"
