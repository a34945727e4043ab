"""The gate, the record and rollback, on real checkpoints and a real registry."""

import json
import math
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from fewsweep.models.devices import CPU
from fewsweep.pipeline import api
from fewsweep.pipeline.data.manifest import MANIFEST
from fewsweep.pipeline.model_lookup import model_folder, open_model
from fewsweep.pipeline.tracking.store import open_client
from fewsweep.pipeline.workspace import Workspace
from helpers import TINY, make_pack, sets
from processes import Command, Program
from sweeps import HERE, scripted, sweep_here

pytestmark = pytest.mark.slow

QUICK = {"method": "protonet", "eval_every": 8}
LONGER = {"method": "protonet", "episodes": 80, "eval_every": 80}
# A head that knows the answers. `falls` gives them at one shot only, and `blurs` misses a class.
FALLING = """scores * 0 + torch.eye(5).repeat_interleave(len(queries) // 5, 0) * (
            (max(support.counts) == 1) if self.act == "falls" else torch.arange(5) < 4
        ) if len(queries) % 5 == 0 and support.way == 5 else scores"""
ODD_NAME = "<b>&_%$=1+1 `x` [a](b)"


@pytest.fixture(scope="module")
def sweeps(pack, empty_mlflow, tmp_path_factory):
    """`blind` scores at chance, `raw` is all but untrained, and `good` is trained."""
    folder = tmp_path_factory.mktemp("sweeps")
    blind = scripted(folder, "pass")
    code = folder / "own.py"
    code.write_text(code.read_text().replace("return scores", "return 0 * scores"))
    sweep_here(folder, "blind", pack, space=blind)
    (folder / "space.yaml").write_text("pruning: none\nsettings: {lr: {low: 1e-4, high: 1e-3}}")
    sweep_here(folder, "good", pack, 3, folder / "space.yaml", **LONGER)
    sweep_here(folder, "raw", pack, 1, folder / "space.yaml", **QUICK, lr=1e-9)
    shutil.copyfile(empty_mlflow, Workspace(folder).mlflow_db)
    return folder


@pytest.fixture
def promote(cli, sweeps):
    shutil.copytree(sweeps, HERE)

    def run(name, *options, pack=None):
        options += ("--pack", pack) if pack else ()
        result = cli("promote", name, "--model", "birds", "--json", *options)
        assert result.code == 0, result.err
        return result.json()

    return run


def client():
    return open_client(Workspace(HERE))


def versions():
    return sorted(int(each.version) for each in client().search_model_versions("name = 'birds'"))


def champion():
    return int(client().get_model_version_by_alias("birds", "champion").version)


def weights(version):
    folder = Path(client().get_model_version("birds", version).source.removeprefix("file://"))
    return folder / "model.safetensors"


def test_only_a_better_model_moves_the_alias(promote, pack):
    first, better = promote("blind"), promote("good")
    assert (first["promoted"], first["comparison"], first["test_accuracy"]) == (True, None, 0.2)
    assert (better["promoted"], better["version"], better["sweep"]) == (True, 2, "good")
    assert better["comparison"]["low"] > 0 and "beats version 1" in better["reason"]
    best = max(better["finalists"], key=lambda each: each["val_accuracy"])
    assert (len(better["finalists"]), better["trial"]) == (3, best["trial"])

    # From here on, reading the test classes would fail.
    shutil.copytree(pack.folder, "no-test", ignore=shutil.ignore_patterns("images-test-*"))
    promote = partial(promote, pack="no-test")
    again = promote("good")
    assert (again["promoted"], again["finalists"]) == (False, better["finalists"])
    assert "champion already" in again["reason"]
    for name in ("blind", "raw"):
        refused = promote(name)
        assert refused == promote(name)
        assert refused["comparison"]["low"] < 0 and "not promoted" in refused["reason"]
        for field in ("version", "sweep", "trial", "test_accuracy", "ci95"):
            assert refused[field] == better[field]
    assert (champion(), versions()) == (2, [1, 2])


def test_a_finalist_that_more_examples_make_worse_is_named_and_passed_over(cli, promote, pack):
    space = scripted(Path(), "pass", "sampler: grid\nsettings: {act: [falls, blurs]}")
    Path("own.py").write_text(
        Path("own.py").read_text().replace("return scores", f"return {FALLING}")
    )
    sweep_here(HERE, "both", pack, 2, space)
    result = promote("both")
    assert result["winner"] == 1 and "Trial 0 leads at 1-shot, but is passed" in result["reason"]
    sweep_here(HERE, "alone", pack, 1, space)
    forced = promote("alone", "--force")
    assert forced["comparison"]["high"] < 0 and "More examples make trial 0" in forced["reason"]
    assert forced["reason"] in client().get_model_version("birds", "2").description


def test_force_and_rollback_walk_one_history(promote, cli):
    promote("good")
    assert "no champion before it" in cli("rollback", "birds").err
    forced = promote("blind", "--force")
    assert forced["promoted"] and forced["comparison"]["high"] < 0 and "--force" in forced["reason"]
    assert promote("good")["version"] == 1
    assert promote("raw", "--force")["version"] == 3
    assert versions() == [1, 2, 3]
    back = [cli("rollback", "birds", "--json").json() for _ in range(3)]
    assert [(each["replaced"], each["version"]) for each in back] == [(3, 1), (1, 2), (2, 1)]
    assert (cli("rollback", "birds").code, champion()) == (2, 1)
    assert "Did you mean 'birds'" in cli("rollback", "bird").err


def test_rollback_passes_a_deleted_version_and_refuses_a_damaged_one(promote, cli):
    for name in ("good", "blind", "raw"):
        promote(name, "--force")
    client().delete_model_version("birds", "2")
    weights("1").write_bytes(b"")
    refused = cli("rollback", "birds")
    assert (refused.code, champion()) == (2, 3)
    assert "models:/birds/1/model.safetensors is damaged" in refused.err


def test_a_damaged_champion_is_replaced_only_by_force(promote):
    promote("good")
    weights("1").unlink()
    assert "does not load" in promote("good")["reason"]
    assert (champion(), promote("good", "--force")["version"]) == (1, 2)


def renamed(images, folder):
    for each in images.iterdir():
        shutil.copytree(each, folder / f"{each.name} {ODD_NAME}")
    return folder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("way", "3-way 1-shot"),
        ("shot", "5-way 2-shot"),
        ("crop", "--crop"),
        ("classes", "the champion trained on the validation classes"),
        ("images", "of the validation images"),
        ("size", "takes 40 px images"),
    ],
)
def test_a_comparison_that_means_nothing_is_refused(promote, pack, images, tmp_path, change, cause):
    settings = {"way": {"way": 3}, "shot": {"shot": 2}}.get(change, {})
    if not settings:
        source = renamed(images, tmp_path / "renamed") if change == "images" else images
        options = {"crop": {}, "size": {"size": 40}}.get(change, {"seed": 1})
        pack = make_pack(source, tmp_path / "pack", splits="10/5/5", **options)
    if change == "crop":  # the drawn images have no boxes
        pack.manifest.crop = True
        (pack.folder / MANIFEST).write_text(pack.manifest.model_dump_json())
    sweep_here(HERE, "other", pack, **QUICK, **settings)
    promote("other")
    refused = promote("good")
    assert (refused["promoted"], refused["winner"], refused["sweep"]) == (False, None, "other")
    assert cause in refused["reason"]
    forced = promote("good", "--force")
    assert (forced["version"], champion(), cause in forced["reason"]) == (2, 2, True)


def test_a_champion_of_smaller_images_is_compared(promote, images, tmp_path):
    promote("blind")
    sweep_here(HERE, "large", make_pack(images, tmp_path / "p", 48, splits="10/5/5"), **LONGER)
    assert promote("large")["comparison"]["low"] > 0


def test_a_version_carries_its_record_and_names_stay_text(promote, images, tmp_path):
    pack = make_pack(renamed(images, tmp_path / "renamed"), tmp_path / "p", splits="10/5/5")
    trial = sweep_here(HERE, "odd", pack, **QUICK).best
    printed, version = promote("odd"), client().get_model_version("birds", "1")
    with model_folder(Workspace(HERE), "models:/birds@champion") as folder:
        record = json.loads((folder / "promotion.json").read_text())
        assert (folder / "README.md").read_text() == version.description
    assert record["settings"] == trial.params == json.loads(version.tags["fewsweep.settings"])
    assert record["pack_digest"] == pack.manifest.digest == version.tags["fewsweep.pack_digest"]
    assert record["classes"] == {name: s.classes for name, s in pack.manifest.splits.items()}
    assert record["test"]["accuracy"] == printed["test_accuracy"]
    assert record["validation"]["accuracy"] == printed["finalists"][0]["val_accuracy"]
    assert client().get_run(version.run_id).data.tags["fewsweep.trial"] == "0"
    page = MarkdownIt().render(version.description)
    assert "&lt;b&gt;&amp;_%$=1+1 `x` [a](b)" in page and "<b>" not in page and "<a" not in page


def test_a_champion_has_a_temperature_for_each_shot_that_validation_fills(promote, images):
    promote("good")
    card = open_model(Workspace(HERE), "models:/birds@champion", CPU).card
    fitted = card.temperatures
    assert (sorted(fitted), fitted[1], len({*fitted.values()})) == ([1, 2, 5], card.temperature, 3)
    assert min(fitted[2], fitted[5]) < card.temperature_at(3) < max(fitted[2], fitted[5])
    assert card.temperature_at(50) == pytest.approx(fitted[5])

    def log_odds(copies):
        support = {each.name: [each / "00.png"] * copies for each in sorted(images.iterdir())[:2]}
        classifier = api.load_model("models:/birds@champion").with_support(support)
        one, other = classifier.predict(min(images.iterdir()) / "01.png").scores.values()
        return math.log(one / other)

    assert log_odds(5) * fitted[5] == pytest.approx(log_odds(1) * fitted[1], rel=1e-3)


KILLER = """
import os, shutil, signal, sys
from pathlib import Path
import sqlalchemy, torch
from fewsweep.pipeline.tracking import gate, promotion, versions
from fewsweep.pipeline.model_lookup import open_model
from fewsweep.pipeline.tracking.store import open_client
from fewsweep.pipeline.deployment import calibration
from fewsweep.pipeline.workspace import Workspace

torch.set_num_threads(1)
gate.PICKING_EPISODES = gate.COMPARING_EPISODES = promotion.TEST_EPISODES = 20
calibration._CALIBRATION_EPISODES = 2
home = Workspace(Path(sys.argv[1]))
shutil.copytree(home.root, "warm")
open_client(Workspace(Path("warm"))).search_registered_models()  # so that each fork starts quickly

def forked(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def killed_at(moment, work):
    def tick(*_):
        nonlocal moment
        if (moment := moment - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_statement(connection, cursor, statement, *_):
        if not statement.lstrip().startswith(("SELECT", "PRAGMA")) and "model" in statement:
            tick()

    def on_event(event, given):
        if event == "os.rename" and Path(given[1]).is_relative_to(home.artifacts):
            if Path(given[1]).stem in ("model", "served"):
                tick()

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", on_statement)
    sys.addaudithook(on_event)
    work()

def report():
    print(open_model(home, "models:/birds@champion", "cpu").card.method, flush=True)

def again(work):
    work()
    assert len(open_client(home).search_model_versions()) == 2

for work in (
    lambda: promotion.promote(home, "raw", "birds", force=True),
    lambda: versions.rollback(home, "birds"),
):
    shutil.copytree(home.root, "before")
    for moment in range(100):
        shutil.rmtree(home.root)
        shutil.copytree("before", home.root)
        status = forked(lambda: killed_at(moment, work))
        assert status in (0, -signal.SIGKILL) and forked(report) == 0
        if status == 0:
            break
        assert forked(lambda: again(work)) == 0
    shutil.rmtree("before")
"""


def test_a_kill_at_each_write_leaves_a_champion_that_loads(promote, tmp_path):
    promote("blind")
    loaded = Program(sys.executable, "-c", KILLER, HERE, cwd=tmp_path).finish().out.split()
    promoting = loaded.index("protonet")
    assert promoting >= 7 and set(loaded[:promoting]) == {"own"}
    assert len(loaded) - promoting >= 3 and loaded[-1] == "own"


def test_seeds_train_the_winner_again(promote, cli, in_process):
    printed = cli("promote", "good", "--seeds", 2, "--json").json()
    spread = printed["seeds"]
    scores = [run["val_accuracy"] for run in spread["runs"]]
    assert (spread["mean"], spread["std"]) == (statistics.fmean(scores), statistics.stdev(scores))
    winner = cli("status", "good", "--json").json()["trials"][printed["winner"]]
    trials = cli("status", spread["sweep"], "--json").json()["trials"]
    assert [t["params"] for t in trials] == [winner["params"] | {"seed": n} for n in (1, 2)]
    assert [t["val_accuracy"] for t in trials] == scores
    assert "standard deviation" in cli("promote", "good", "--seeds", 2).out
    tags = client().get_model_version("good", "1").tags
    assert json.loads(tags["fewsweep.seeds"])["mean"] == spread["mean"]


def test_run_starts_ray_again_for_its_seeds(images, tmp_path):
    small = ("--size", 32, "--trials", 1, *sets(**TINY), "--workspace", tmp_path / "new")
    printed = Command("run", images, *small, "--seeds", 2, "--json", cwd=tmp_path).finish().json()
    assert printed["promote"]["seeds"]["std"] is not None


def test_the_decision_is_printed_though_the_seeds_cannot_run(promote, cli):
    result = cli("promote", "good", "--seeds", 2, "--address", "nowhere", "--json")
    assert (result.code, result.json()["promoted"], result.json()["seeds"]) == (2, True, None)


def test_a_model_that_learned_nothing_has_no_seeds_and_no_training_classes(
    promote, cli, images, encoders, tmp_path
):
    other = make_pack(images, tmp_path / "pack", splits="10/5/5", seed=1)
    sweep_here(HERE, "plain", other, method="prototypes", encoder=str(encoders / "dino"))
    result = cli("promote", "plain", "--model", "birds", "--seeds", 2, "--json")
    assert result.json()["seeds"] is None and "no seed" in result.err
    assert "**Trained on** nothing" in client().get_model_version("birds", "1").description
    assert promote("good")["comparison"]["classes"] == 5


def test_the_gate_is_stricter_for_a_winner_of_more_trials_whatever_the_champion_had(promote, pack):
    Path("space.yaml").write_text("sampler: random\nsettings: {lr: {low: 1e-4, high: 1e-3}}")
    sweep_here(HERE, "many", pack, 10, "space.yaml", **QUICK)
    promote("blind")
    assert promote("many", "--force")["comparison"]["confidence"] == pytest.approx(0.992)
    promote("good", "--force")
    assert promote("many")["comparison"]["confidence"] == pytest.approx(0.992)
