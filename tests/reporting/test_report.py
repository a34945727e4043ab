"""`report`, on real sweeps."""

import csv
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import matplotlib.text
import pytest
from matplotlib.mathtext import MathTextParser
from PIL import Image

from browser import chromium
from fewsweep.pipeline.data.demo_images import draw_species
from fewsweep.pipeline.data.splits import _PUBLISHED
from fewsweep.pipeline.reporting.report.drawing import PAGE, report_files, without_links
from fewsweep.pipeline.reporting.report.parts import Chapter, Section, Table
from fewsweep.pipeline.search.driver import Driver
from fewsweep.pipeline.search.jobs import TrialReport
from fewsweep.pipeline.search.launch import lock_study
from fewsweep.pipeline.search.records import SweepSpec
from fewsweep.pipeline.workspace import Workspace
from fewsweep.search_spaces.reader import read_space
from helpers import TINY, evaluation, make_pack, noise_folders
from sweeps import HERE, sweep_here

pytestmark = pytest.mark.slow

NAMES = ["<b>&_%$=1+1", "$x^2$", "=1+1", "_hidden", "<script>document.title=1<"]


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A sweep whose validation classes have awkward names."""
    root = tmp_path_factory.mktemp("odd")
    draw_species(root / "images", classes=15, images=6)
    folders = sorted(path for path in (root / "images").iterdir() if path.is_dir())
    for folder, name in zip(folders, NAMES, strict=False):
        folder.rename(folder.with_name(name))
    rest = [f"{f.name},{'train' if n % 2 else 'test'}" for n, f in enumerate(folders[5:])]
    (root / "s.csv").write_text("\n".join(["class,split", *(f"{n},val" for n in NAMES), *rest]))
    pack = make_pack(root / "images", root / "pack", splits=str(root / "s.csv"))
    sweep = sweep_here(
        root / "home", "odd", pack, 18, "joint", episodes=2, method=["lrpabn", "ndpnet"]
    )
    return SimpleNamespace(home=root / "home", sweep=sweep, pack=pack)


def test_a_report_is_whole_needs_no_network_and_keeps_names_as_text(odd, pack, cli, monkeypatch):
    drawn, draw = set(), matplotlib.text.Text.draw

    def record(text, renderer):
        drawn.add(text.get_text())
        draw(text, renderer)

    monkeypatch.setattr(matplotlib.text.Text, "draw", record)
    monkeypatch.setattr(MathTextParser, "parse", lambda *_, **__: pytest.fail("read as maths"))
    printed = cli("report", "odd", "--out", "my report", "--workspace", odd.home, "--json").json()
    assert printed["test"] == [] and set(NAMES) <= drawn

    best = {trial.method: f"trial{trial.number}" for trial in odd.sweep.best_by_method}
    figures = {"progress", "importance", "settings", "alpha-beta", "costs"}
    figures |= {f"{t}-{kind}" for t in best.values() for kind in ("episode", "tsne", "confusion")}
    figures |= {f"{best['ndpnet']}-patches"}
    tables = {"leaderboard", "pruned", "costs", *(f"{t}-confusion" for t in best.values())}
    folder = Path("my report").resolve()
    assert set(map(Path, printed["files"])) == {
        *(folder / f"figures/odd/{name}.{kind}" for name in figures for kind in ("png", "pdf")),
        *(folder / f"tables/odd/{name}.{kind}" for name in tables for kind in ("md", "tex", "csv")),
    }
    for name in figures:
        assert Image.open(folder / f"figures/odd/{name}.png").width > 500
        assert (folder / f"figures/odd/{name}.pdf").read_bytes().startswith(b"%PDF")
    ranked = table(folder / "tables/odd/leaderboard.csv")
    assert [float(row["val_accuracy"]) for row in ranked] == [
        trial.val_accuracy for trial in odd.sweep.ranking
    ]
    confused = folder / f"tables/odd/{best['ndpnet']}-confusion"
    cells = {row[key] for row in table(f"{confused}.csv") for key in ("class", "taken_for")}
    assert {NAMES[0], "'=1+1"} <= cells
    assert r"\textless{}b\textgreater{}\&\_\%\$=1+1" in Path(f"{confused}.tex").read_text()

    linked = re.findall(r'href="(\w+/[^"]*)"', Path(printed["report"]).read_text())
    assert {folder / link for link in linked} == set(map(Path, printed["files"]))

    for path in map(Path, printed["files"]):  # each is known before the work, which reads --pack
        original = path.read_bytes()
        path.write_text("edited")
        refused = cli(
            "report", "odd", "--out", folder, "--workspace", odd.home, "--pack", pack.folder
        )
        assert f"lost: {path.relative_to(folder)}." in refused.err
        path.write_bytes(original)

    page = Path(shutil.move(printed["report"], "alone.html")).resolve()
    shutil.rmtree(folder)
    with chromium() as browser:
        browser.get(page.as_uri())
        assert browser.title == "odd" and not browser.all("td *, script")
        assert set(NAMES) <= set(browser.texts("td"))
        widths = browser.execute_script("return [...document.images].map(i => i.naturalWidth)")
        assert len(widths) == len(figures) and all(widths)
        browser.press("nav a", "Size and time")
        assert browser.texts(":target") == ["Size and time"]
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        cut = """return [document.body, ...document.querySelectorAll('.scroll')]
            .filter(e => e.scrollWidth > e.clientWidth).length"""
        assert browser.execute_script(cut) == 0
        # Pictures have 150 pixels to the inch, so at this scale 9 pt text is 11 px or more.
        scale = "return Math.min(...[...document.images].map(i => i.width / i.naturalWidth))"
        browser.wait(lambda: browser.execute_script(scale) > 0.59)
        events = [json.loads(line["message"])["message"] for line in browser.get_log("performance")]
    asked = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    schemes = {a["request"]["url"].split(":")[0] for a in asked if a["documentURL"][:4] == "file"}
    assert schemes == {"file", "data"}


def test_a_long_table_says_that_it_has_more_rows():
    tables = [Table(f"t{n}", "Rows", [{"Row": str(r)} for r in range(n)], []) for n in (16, 40)]
    page = report_files("rows", [Chapter("", "rows", [Section("All", tables)])])[PAGE]
    assert 'href="#' in page.decode() and "<a " not in without_links(page)
    Path("page.html").write_bytes(page)
    shown = "return [...document.querySelectorAll('td')].filter(e => e.offsetHeight).length"
    scrolled = "return [...document.body.children].some(e => e.scrollHeight > e.clientHeight + 9)"
    with chromium() as browser:
        phone = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.get(Path("page.html").resolve().as_uri())
        assert browser.execute_script(shown) == 16 + 10 and not browser.execute_script(scrolled)
        browser.press("label", "Show all 40 rows")
        assert browser.execute_script(shown) == 16 + 40


def test_scores_by_class_are_those_of_the_scored_episodes(odd):
    # Every episode has all five classes, so their mean is the score.
    for scored in odd.sweep.best.history:
        assert len(scored.by_class) == 5
        assert sum(scored.by_class) / 5 == pytest.approx(scored.score.accuracy, abs=1e-4)


def test_several_sweeps_give_the_papers_table(pack, cli, monkeypatch):
    # The other tests draw the models, which takes most of a report's time.
    monkeypatch.setattr("fewsweep.pipeline.reporting.report.writing._model_parts", lambda *_: [])
    lines = (_PUBLISHED / "cub-dn4.csv").read_text().splitlines()[1:]
    names = [line.rpartition(",")[0] for line in lines]
    cub = make_pack(
        noise_folders(Path("cub"), dict.fromkeys(names, 3)), Path("p"), splits="cub-dn4"
    )
    sweeps = {
        "one": (pack, {}),
        "again": (pack, {"seed": 1}),
        "five": (pack, {"shot": 5}),
        "cub": (cub, {}),
    }
    for name, (data, settings) in sweeps.items():
        sweep_here(HERE, name, data, 1, "lrpabn", episodes=1, bilinear_dim=8, **settings)
    printed = cli("report", *sweeps, "--out", "r", "--json").json()
    trial = HERE / "sweeps/five/trials/0000"
    alone = cli("evaluate", trial, "--pack", pack.folder, "--json").json()
    assert [t["accuracy"] for t in printed["test"] if t["shot"] == 5] == [alone["accuracy"]]

    text = Path("r/tables/comparison.md").read_text().replace("\\", "")
    head, _, *rows = (line.strip("| ").split(" | ") for line in text.split("\n\n")[0].splitlines())
    assert head[1:] == ["pack, 5-way 1-shot [1]", "pack, 5-way 5-shot [2]", "CUB, 5-way 1-shot [3]"]
    filled = {name: [cell != "–" for cell in cells] for name, *cells in rows}
    assert filled["lrpabn (sweep one)"] == filled["lrpabn (sweep again)"] == [True, False, False]
    assert ["lrpabn_cpt, published (LRPABN's Table IV)", "–", "–", "63.63 ± 0.77 [p1]"] in rows
    assert f"{alone['accuracy'] * 100:.2f} ± {alone['ci95'] * 100:.2f} (1 trial, " in text
    assert f"[3] Pack {cub.manifest.digest[:12]}: 32 px" in text
    assert "(the 2011 edition); another split of the classes (120/30/50); 84 px images" in text
    assert "lrpabn is trial 0 of cub, trained for 1 episode with bilinear_dim=8." in text


def test_one_trial_then_without_its_checkpoint_and_without_its_pack(pack, cli):
    shutil.copytree(pack.folder, "pack")
    sweep_here(HERE, "one", pack.open(Path("pack")))
    for shard in Path("pack").glob("images-test-*"):
        shard.unlink()  # which shows that they are not read
    report = ("report", "one", "--out", "r")
    assert cli(*report).code == 0 and Path("r/figures/one/trial0-patches.png").is_file()
    assert [row["verdict"] for row in table("r/tables/one/leaderboard.csv")] == ["best"]
    parameters = json.loads((HERE / "sweeps/one/trials/0000/model.json").read_text())["training"]
    assert int(table("r/tables/one/costs.csv")[0]["parameters"]) == parameters["parameters"]

    shutil.rmtree("pack")
    assert "Say where that pack is" in cli(*report, "--test").err
    assert "not tested" in Path("r/report.html").read_text()
    shutil.rmtree(HERE / "sweeps/one/trials")
    done = cli(*report, "--pack", pack.folder)
    assert done.code == 0 and "checkpoint is not kept" in done.err


def test_a_sweep_that_is_running_and_then_has_only_failures(pack, cli):
    spec = SweepSpec("s", read_space("joint", TINY), str(pack.folder), pack.manifest.digest, 2)

    def page():
        assert cli("report", "s", "--out", "r", "--test").code == 0
        return Path("r/report.html").read_text()

    with lock_study(Workspace(HERE), spec) as (study, sync):
        assert "0 of 2 trials ended. It is still running." in page()
        driver = Driver(study, sync)
        for trial in (driver.next_trial(), driver.next_trial()):
            driver.on_report(TrialReport(number=trial.number, evaluation=evaluation(1, 0.3)))
        assert "still running" in page() and len(table("r/tables/s/unfinished.csv")) == 2
        for number in (0, 1):
            driver.on_report(TrialReport(number=number, failure="=<i>diverged"))
    others = [Path("r/tables/s/leaderboard-mine.tex"), Path("r/tables/s/mine.csv")]
    for path in others:
        path.write_text("mine")
    assert "No trial is complete." in page()
    assert not Path("r/tables/s/unfinished.csv").exists() and all(map(Path.exists, others))
    assert [row["reason"] for row in table("r/tables/s/failed.csv")] == ["'=<i>diverged"] * 2


def test_bad_input_is_refused_and_nothing_is_lost(odd, pack, cli):
    def refused(*arguments):
        result = cli("report", *arguments, "--workspace", odd.home)
        assert result.code == 2
        return result.err

    assert "Did you mean 'odd'" in refused("od", "--out", "r")
    assert "Check --pack" in refused("odd", "--out", "r", "--pack", pack.folder)
    Path("report.html").write_text("mine")
    assert "is a file" in refused("odd", "--out", "report.html")
    assert "would be lost" in refused("odd", "--out", ".")
    assert [path.name for path in Path().iterdir()] == ["report.html"]
