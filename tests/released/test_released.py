"""What a released fewsweep wrote still opens, and gives the results that it gave then.

write.py made the files and `expected.json`. Another processor rounds differently, so floats are
compared within a tolerance. The workspace is unpacked at another path than it was written at.
"""

import json
import tarfile
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest

from helpers import sets
from sweeps import HERE, assert_accounted_for

FIRST, SECOND = "23c194d", "eb2e38a"
EXPECTED = {
    name: json.loads((Path(__file__).with_name(name) / "expected.json").read_text())
    for name in (FIRST, SECOND)
}
ACCURACY = 0.005  # a few near ties may fall the other way


@pytest.fixture(params=EXPECTED)
def release(request):
    return request.param


@pytest.fixture(autouse=True)
def expected(release, isolated, tmp_path, monkeypatch):
    """Unpacks the release's files into the working folder, and gives its results."""
    for path in Path(__file__).with_name(release).glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="data")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    root = EXPECTED[release]["root"]
    for path in tmp_path.glob("on-bare/model.json"):  # which names its encoder by a whole path
        path.write_text(path.read_text().replace(root, str(tmp_path)))
    return json.loads(json.dumps(EXPECTED[release]).replace(f"hf:{root}", f"hf:{tmp_path}"))


def assert_holds(found, expected, tolerance=0):
    """Every field of then is there now, with the same value. There may be new ones."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, tolerance)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance)
    else:
        assert found == expected


def card(folder):
    return json.loads(Path(folder, "model.json").read_text())


def losses(folder):
    return [point["train_loss"] for point in card(folder)["training"]["history"]]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.arrow")}


@pytest.mark.parametrize("method", EXPECTED[FIRST]["curves"])
def test_a_seeded_loss_curve_has_not_moved(cli, method, expected):
    curve = expected["curves"][method]
    assert cli("train", "--pack", "pack", "--out", "new", *sets(**curve["settings"])).code == 0
    assert losses("new")[:2] == pytest.approx(curve["losses"][:2], rel=1e-3)
    assert losses("new") == pytest.approx(curve["losses"], rel=5e-3)


@pytest.mark.parametrize(
    ("release", "model"),
    [(r, model) for r in EXPECTED for model in [*EXPECTED[r]["models"], "models:/birds@champion"]],
)
def test_a_model_scores_and_labels_as_it_did(cli, model, expected):
    expected = expected["models"][model.rpartition("@")[2]]
    assert_holds(
        cli("evaluate", model, "--pack", "pack", "--json").json(), expected["evaluate"], ACCURACY
    )
    labelled = cli("predict", model, "--support", "support", "queries", "--json")
    assert_holds(labelled.json(), expected["predict"], 1e-3)


@pytest.mark.parametrize("model", ["exported", "frozen-exported", "champion"])
def test_mlflow_loads_an_exported_model(model, expected):
    rows = [(path.read_bytes(), path.parent.name) for path in Path("support").glob("*/*")]
    rows += [(path.read_bytes(), None) for path in sorted(Path("queries").iterdir())]
    found = mlflow.pyfunc.load_model(model).predict(pd.DataFrame(rows, columns=["image", "label"]))
    expected = expected["models"][model]["predict"]["predictions"]
    assert_holds(list(found["scores"]), [each["scores"] for each in expected], 1e-3)


@pytest.mark.parametrize("model", ["model", "frozen"])
def test_train_recognises_a_finished_model_and_uses_the_stored_features(cli, model):
    before, stored = card(model), stamps(HERE / "cache")
    assert any("features" in path.parts for path in stored)
    settings = {"method": before["method"]} | before["settings"] | before["training"]["recipe"]
    assert cli("train", "--pack", "pack", "--out", model, *sets(**settings)).code == 0
    assert (card(model), stamps(HERE / "cache")) == (before, stored)


def test_a_stopped_sweep_is_shown_and_its_champion_stands(cli, expected):
    assert_holds(cli("status", "birds", "--json").json(), expected["stopped"])
    again = cli("promote", "birds", "--json").json()
    assert "champion already" in again["reason"]
    same = {k: v for k, v in expected["promote"].items() if k not in ("promoted", "reason")}
    assert_holds(again, same, ACCURACY)


@pytest.mark.parametrize("release", [FIRST])
def test_a_model_keeps_its_colours_when_the_processors_file_arrives(cli, expected):
    (snapshot,) = Path("hub").glob("*/snapshots/*")
    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (snapshot / "preprocessor_config.json").write_text(json.dumps(halves))
    assert cli("export", "frozen", "again").code == 0
    for model in ("frozen", "again"):
        labelled = cli("predict", model, "--support", "support", "queries", "--json")
        assert_holds(labelled.json(), expected["models"]["frozen"]["predict"], 1e-3)


def test_export_copies_a_whole_model_and_mends_damaged_code(cli):
    (package,) = Path("champion/code").iterdir()
    assert "written anew" not in cli("export", "champion", "copied").err
    assert Path("copied/code", package.name).is_dir()
    (package / "models/network.py").write_text("cut")
    assert "written anew" in cli("export", "champion", "mended").err
    assert mlflow.pyfunc.load_model("mended") and Path("mended/promotion.json").is_file()


@pytest.mark.parametrize("release", [SECOND])
@pytest.mark.parametrize("gallery", ["gallery", "gallery-exported"])
def test_a_gallery_labels_as_it_did(cli, gallery, expected):
    expected = expected["gallery"]
    assert_holds(cli("predict", gallery, "queries", "--json").json(), expected["predict"], 1e-3)
    assert_holds(cli("gallery", "check", gallery, "--json").json(), expected["check"], 1e-3)


@pytest.mark.parametrize("release", [SECOND])
def test_a_gallery_still_takes_examples_and_a_new_model(cli, expected):
    added = cli("gallery", "add", "gallery", "images", "--json").json()
    assert added["encoded"] == 40 - sum(expected["gallery"]["counts"].values())
    rebuilt = cli("gallery", "build", "model", "gallery", "gallery", "--json").json()
    assert (rebuilt["counts"], rebuilt["encoded"]) == (added["counts"], 40)


@pytest.mark.parametrize("release", [SECOND])
def test_mlflow_loads_an_exported_gallery(expected):
    queries = [path.read_bytes() for path in sorted(Path("queries").iterdir())]
    found = mlflow.pyfunc.load_model("gallery-exported").predict(pd.DataFrame({"image": queries}))
    predictions = expected["gallery"]["predict"]["predictions"]
    assert_holds(list(found["scores"]), [each["scores"] for each in predictions], 1e-3)


def holds(folder, text):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".py")
    return any(text.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("release", [SECOND])
def test_an_exported_gallery_loses_its_paths_and_pictures_when_exported_again(cli):
    assert holds("gallery-exported", "support/") and holds("gallery-exported", "JFIF")
    assert cli("export", "gallery", "gallery-exported").code == 2
    assert cli("export", "gallery-exported", "clean").code == 0
    assert not holds("clean", "support/") and not holds("clean", "JFIF")
    old, new = (cli("predict", g, "queries", "--json").json() for g in ("gallery", "clean"))
    for each in old["predictions"]:
        each["nearest"] = each["nearest"].partition("support/")[2]
    assert new == old


def test_an_exported_model_loses_its_encoders_path_when_exported_again(cli, expected):
    for path in (Path("frozen-exported", name) for name in ("model.json", "README.md")):
        path.write_text(path.read_text().replace("hf:pinned/tiny", "hf:/home/ana b/tiny"))
    assert cli("export", "frozen-exported", "frozen-exported").code == 2
    assert cli("export", "frozen-exported", "clean").code == 0
    assert not holds("clean", "/home/ana") and "`hf:./tiny`" in Path("clean/README.md").read_text()
    assert mlflow.pyfunc.load_model("clean")
    labelled = cli("predict", "clean", "--support", "support", "queries", "--json")
    assert_holds(labelled.json(), expected["models"]["frozen"]["predict"], 1e-3)


@pytest.mark.parametrize("release", [SECOND])
def test_guessed_colours_stay_with_a_model(cli, expected):
    before = card("on-bare")
    assert before["pretrained"]["colours"]["is_guess"]
    settings = {"method": before["method"]} | before["settings"] | before["training"]["recipe"]
    assert cli("train", "--pack", "pack", "--out", "on-bare", *sets(**settings)).code == 0
    assert cli("train", "--pack", "pack", "--out", "new", *sets(**settings)).code == 2
    assert cli("refit", "on-bare", "--pack", "pack", "--out", "refit").code == 0
    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    Path("bare/preprocessor_config.json").write_text(json.dumps(halves))
    assert cli("export", "on-bare", "out").code == 0
    for model in ("on-bare", "out"):
        labelled = cli("predict", model, "--support", "support", "queries", "--json")
        assert_holds(labelled.json(), expected["models"]["on-bare"]["predict"], 1e-3)


@pytest.mark.parametrize("release", [SECOND])
def test_a_comparison_is_shown_and_written_again_without_training(cli, expected):
    assert_holds(cli("status", "paper", "--json").json(), expected["comparison"])
    again = cli("compare", "paper.yaml", "--name", "paper", "--out", "again", "--json").json()
    assert_holds(again["cells"], expected["comparison"]["cells"])
    table = Path("tables/comparison.csv")
    now, then = ((folder / table).read_text().splitlines() for folder in ("again", "paper"))
    assert all(new.startswith(f"{old},") for new, old in zip(now, then, strict=True))
    assert "Only then" not in Path("again/protocol.md").read_text()  # which was never checked


@pytest.mark.parametrize("release", [SECOND])
def test_packing_the_same_images_gives_the_same_digest(cli, expected):
    again = cli("pack", "images", "pack", "--size", 32, "--splits", "4/3/3", "--json")
    assert again.json()["digest"] == expected["pack"]["digest"]


@pytest.mark.slow
def test_a_stopped_sweep_resumes_to_the_same_scores(cli, in_process, expected):
    cut = expected["stopped"]["trials"][2]
    assert cut["state"] == "unfinished" and 0 < cut["episodes_trained"] < cut["params"]["episodes"]
    trial = HERE / "sweeps/birds/trials/0002"
    before = card(trial)["training"]["history"]
    words = ["space.yaml", "--pack", "pack", "--name", "birds", "--trials", 5, "--json"]
    resumed = cli("sweep", *words)
    # The later trials are new draws, which a later sampler may make differently.
    trials, begun = resumed.json()["trials"][:3], expected["resumed"]["trials"][:3]
    assert_holds([t["params"] for t in trials], [t["params"] for t in begun], 1e-12)
    assert_holds(trials, begun, 4 * ACCURACY)
    assert_holds(card(trial)["training"]["history"][: len(before)], before, 0)
    assert losses(trial) == pytest.approx(expected["resumed_losses"], rel=1e-3)
    assert_accounted_for(HERE, "birds", 5)
