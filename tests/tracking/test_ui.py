"""MLflow's UI in a real browser."""

import re
from pathlib import Path

import pytest

from browser import chromium
from fewsweep.pipeline.reporting.report.drawing import without_links
from fewsweep.pipeline.reporting.report.in_mlflow import ReportingMirror
from fewsweep.pipeline.tracking.runs import find_parent
from fewsweep.pipeline.workspace import Workspace
from processes import Command, free_port
from sweeps import HERE, sweep_here

pytestmark = pytest.mark.usefixtures("quick_mlflow")

AXES = ["bilinear_dim", "alignment_loss", "k", "alpha", "beta"]


@pytest.mark.slow
def test_a_user_compares_trials_and_finds_the_report_and_the_champion(pack, cli, tmp_path):
    sweep = sweep_here(HERE, "birds", pack, 6, "joint", episodes=2)
    with ReportingMirror(Workspace(HERE)) as mirror:
        mirror(sweep)
    winner = cli("promote", "birds", "--json").json()["trial"]
    parent = find_parent(Workspace(HERE), sweep)
    address = f"http://127.0.0.1:{(port := free_port())}"
    with chromium() as browser:
        ui = Command("ui", "--port", port, cwd=tmp_path)
        ui.wait_for("top right")
        link = re.search(r"birds: (\S+)", ui.out)[1]
        browser.set_window_size(5600, 1400)  # the table draws only the columns in sight
        browser.get(link)
        browser.wait_for(
            "000-lrpabn-conv64-d512-cpt", "001-ndpnet-frae-k1-a1-b1", "val_ci95", "complete"
        )
        columns = {text.strip() for text in browser.texts("[role=columnheader]")}
        shown = {"method", "val_accuracy", "val_ci95", "fewsweep.state", "episodes_trained"}
        always = {"", "Run Name", "Created", "Duration", "Metrics", "Parameters", "Tags"}
        own = {"encoder", "relation_loss", "alignment_update"}
        recipe = {"train_way", "train_queries", "optimiser", "decoupled_decay", "schedule"}
        recipe |= {"class_loss", "lr", "augment", "eval_view"}
        assert columns - always == {*AXES, *shown, *own, *recipe}

        browser.press("[role=columnheader] input[type=checkbox]")
        browser.press("button", "Compare")
        browser.wait_for("Comparing 6 Runs", *AXES)

        browser.get(link)
        browser.press("input[type=radio][value=CHART]")
        # The first view's chart has every trial, so it has no method's own keys.
        browser.wait(lambda: {"method", "lr", "budget_spent"} <= set(browser.texts("svg text")))
        assert not set(AXES) & set(browser.texts("svg text"))
        browser.refresh()
        browser.wait(lambda: [e for e in browser.all("button") if e.text == "Trials"])[0].click()
        browser.press("[role^=menuitem]", "ndpnet only")
        browser.wait_for(f"{sum(t.method == 'ndpnet' for t in sweep.trials)} matching runs")
        browser.press("input[type=radio][value=CHART]")
        browser.wait(lambda: {"k", "alpha", "beta"} <= set(browser.texts("svg text")))

        browser.get(f"{address}/#/experiments/1/runs/{parent.run_id}")
        browser.wait_for("6 of 6 trials ended", "lrpabn: ", f"Behind trial {sweep.best.number}")
        browser.get(f"{address}/#/experiments/1/runs/{parent.run_id}/artifacts/report.html")
        browser.wait_for("space.yaml", "leaderboard.csv")
        browser.switch_to.frame(browser.wait(lambda: browser.all("iframe"))[0])
        browser.wait_for("Complete trials", "Accuracy against each setting")
        browser.switch_to.default_content()

        browser.get(f"{address}/#/models/birds/versions/1")
        browser.wait_for("champion", f"trial {winner} of the sweep birds", "Test:")


@pytest.mark.slow
def test_the_full_report_replaces_the_short_one_and_stays(pack, cli):
    def attached():
        parent = find_parent(Workspace(HERE), sweep)
        return Path(parent.client.download_artifacts(parent.run_id, "report.html")).read_text()

    def mirrored():
        with ReportingMirror(Workspace(HERE)) as mirror:
            mirror(sweep)
        return attached()

    sweep = sweep_here(HERE, "s", pack)
    assert "run: fewsweep report s" in mirrored()
    cli("report", "s", "--out", "r")
    assert attached() == mirrored() == without_links(Path("r/report.html").read_bytes())
    sweep = sweep_here(HERE, "s", pack, 2)
    assert "2 of 2 trials ended" in mirrored()
