"""The benchmarks that replay recorded curves."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import importance, replay
from benchmarks.recorded_curves import Curves
from benchmarks.simulation import Fewsweep, RandomSearch, StockOptuna


def table(name, separator=",", title="", seed=0):
    random, rows = np.random.default_rng(seed), [["Rate", "kind", "score_2", "score_4", "score_16"]]
    for rate, kind in zip(10 ** random.uniform(-5, 0, 40), "ab" * 20, strict=True):
        final = 90 - 5 * (np.log10(rate) + 3) ** 2 - 10 * (kind == "a")
        rows.append([f"{rate:.3g}", kind, *(f"{final * share:.2f}" for share in (0.5, 0.7, 1))])
    Path(name).write_text(title + "\n".join(map(separator.join, rows)))
    return Path(name)


def test_it_prints_each_searchers_regret_for_each_budget(capsys):
    tables = [str(table(f"{seed}.csv", seed=seed)) for seed in (0, 1)]
    replay.main([*tables, "--json", "--seeds", "1", "--bad-start", "--figure", "regret.png"])
    found = json.loads(capsys.readouterr().out)
    assert found["budgets"] == [4, 8, 16, 32]
    assert [each["workers"] for each in found["by_workers"]] == [1, 8]
    assert found["regret"].keys() == {"fewsweep", "optuna", "random"}
    assert all(0 <= last <= first for first, *_, last in found["regret"].values())
    assert found["regret"]["fewsweep"][1] < 1 < found["listed_regret"]
    assert Path("regret.png").stat().st_size


@pytest.mark.parametrize("kind", [Fewsweep, StockOptuna, RandomSearch])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_search_keeps_to_its_budget_and_has_no_run_twice(kind, workers):
    curves = Curves(table("a.csv"))
    search = kind(curves, 7, 0, workers, 6).play()
    spent = sum([0, *curves.units][scores] for scores in search.scored) / 16
    assert 3.5 <= spent <= 6 and search.runs[0] == 7 and len({*search.runs}) == len(search.runs)
    complete = [run for run, scores in zip(search.runs, search.scored, strict=True) if scores == 3]
    of_complete = curves.finals.max() - curves.finals[complete].max()
    assert search.regret(6) == of_complete if kind is Fewsweep else search.regret(6) <= of_complete


def test_a_table_reads_the_same_as_a_spreadsheet_saves_it(capsys):
    clean, saved = Curves(table("a.csv")), Curves(table("b.csv", ";", "My runs\n\n"))
    assert (saved.points, saved.scores.tolist()) == (clean.points, clean.scores.tolist())
    Path("c.csv").write_text("lr,accuracy\n1,2\n")
    with pytest.raises(SystemExit):
        replay.main(["c.csv"])
    assert "has no column named score_N" in capsys.readouterr().err


def test_the_recorded_curves_have_each_listed_points_ablations():
    for name in ("birds", "cars", "groceries"):
        curves = Curves(Path(replay.__file__).with_name("recorded") / f"{name}.csv")
        assert len(curves.points) >= 100 and curves.space.methods.keys() == {"lrpabn", "ndpnet"}
        assert {"optimiser", "relation_loss"} <= {*importance.neighbours(curves, 3).values()}
