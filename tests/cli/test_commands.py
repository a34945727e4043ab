"""The commands that start no Ray."""

import shutil

import pytest

from fewsweep.models.registry import METHODS
from fewsweep.pipeline.cli.options import parse_duration
from helpers import TINY, make_trainer, noise_folders, sets

ODD_NAME = "[bold]<b>&_%$=1+1 :bird:"


@pytest.fixture(scope="module")
def model(pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    list(make_trainer(pack, folder, episodes=30, eval_every=30).run())
    return folder


def test_pack(cli, images, pack):
    printed = cli("pack", images, "pack", "--size", 32, "--splits", "10/5/5", "--json").json()
    assert (printed["images"], printed["classes"]) == (160, 20)
    assert printed["digest"] == pack.manifest.digest
    assert printed["splits"]["val"] == pack.manifest.splits["val"].classes


def test_evaluate_repeats_the_score_that_train_reports(cli, pack):
    trained = cli("train", "--pack", pack.folder, "--out", "m", *sets(**TINY), "--json").json()
    assert trained["parameters"] == 149_827
    assert trained["episodes_per_second"] > 0
    arguments = ("evaluate", trained["model"], "--pack", pack.folder, "--episodes", 10, "--json")
    assert cli(*arguments, "--split", "val").json()["accuracy"] == trained["val_accuracy"]
    other = cli(*arguments, "--way", 3, "--shot", 4, "--repeats", 3).json()
    assert [other[key] for key in ("way", "shot", "episodes", "split")] == [3, 4, 30, "test"]


def test_evaluate_names_classes_that_are_not_new_to_the_model(cli, model, pack, images):
    other = cli("pack", images, "p", "--size", 32, "--seed", 1, "--splits", "10/5/5", "--json")
    seen = set(other.json()["splits"]["test"]) - set(pack.manifest.splits["test"].classes)
    scored = cli("evaluate", model, "--pack", "p", "--episodes", 2, "--json")
    assert scored.json()["seen_classes"] == sorted(seen)
    assert f"on {len(seen)} of these 5 test classes" in scored.err
    scored = cli("evaluate", model, "--pack", pack.folder, "--episodes", 2, "--json")
    assert (scored.json()["seen_classes"], scored.err) == ([], "")


def test_methods_lists_each_with_its_settings_and_size(cli):
    printed = cli("methods").out
    assert all(f"{name}: " in printed for name in METHODS)
    assert "lrpabn: 344,251 parameters at 84 px" in printed
    assert "bilinear_dim=512" in printed and "2,373,819" in printed
    (entry,) = cli("methods", "PABN+_cos", "--size", 40, "--json").json()["methods"]
    assert entry["parameters"] == 375_361 + 64**2
    assert entry["settings"]["alignment_loss"] == "cos"
    assert entry["choices"]["transform"] == ["none", "shared", "pairwise"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--protocol lrpabn-1", {"episodes": 10_000, "queries": 1}),
        ("--protocol lrpabn-1 --shot 3 --episodes 20", {"episodes": 20, "queries": 3}),
        ("--protocol ndpnet --queries 1", {"episodes": 3000, "transductive": False}),
        ("--transductive --episodes 5", {"transductive": True}),
    ],
)
def test_evaluate_follows_a_protocol(cli, model, pack, options, expected):
    printed = cli("evaluate", model, "--pack", pack.folder, "--way", 2, *options.split(), "--json")
    assert expected.items() <= printed.json().items()


@pytest.mark.parametrize(("shot", "queries"), [(1, 5), (5, 1)])
def test_classes_of_six_images_train_and_score(cli, tmp_path, shot, queries):
    noise_folders(tmp_path / "cottons", {f"cultivar{n}": 6 for n in range(15)})
    assert cli("pack", "cottons", "pack", "--size", 32).code == 0
    settings = sets(protocol="ndpnet-cottons", shot=shot, episodes=2, val_episodes=4)
    assert cli("train", "--pack", "pack", "--out", "m", *settings, "--json").json()["shot"] == shot
    options = ("--protocol", "ndpnet-cottons", "--episodes", 4, "--json")
    scored = cli("evaluate", "m", "--pack", "pack", *options).json()
    assert (scored["shot"], scored["queries"], scored["episodes"]) == (shot, queries, 20)


def test_predict_takes_unequal_support_and_keeps_names_as_text(cli, model, images, tmp_path):
    one, other = sorted(images.iterdir())[::10]
    shutil.copytree(one, tmp_path / "support" / ODD_NAME)
    (tmp_path / "support" / "other").mkdir()
    shutil.copy(other / "00.png", tmp_path / "support" / "other")
    arguments = ("predict", model, "--support", "support", one, other / "00.png")
    predictions = cli(*arguments, "--json").json()["predictions"]
    labels = [p["label"] for p in predictions]
    assert (labels[:8].count(ODD_NAME) > 4, labels[8:]) == (True, ["other"])
    assert predictions[-1]["image"] == str(other / "00.png")
    assert all(sum(p["scores"].values()) == pytest.approx(1) for p in predictions)
    assert cli(*arguments).out.count(ODD_NAME) == labels.count(ODD_NAME)


def test_more_examples_of_a_class_do_not_favour_it(cli, images, pack, tmp_path):
    list(make_trainer(pack, tmp_path / "m", method="matchingnet").run())
    one, other = sorted(images.iterdir())[::10]

    def scores(copies):
        for source, count in ((one, copies), (other, 1)):
            (tmp_path / "s" / source.name).mkdir(parents=True, exist_ok=True)
            for copy in range(count):
                shutil.copy(source / "00.png", tmp_path / "s" / source.name / f"{copy}.png")
        printed = cli("predict", "m", "--support", "s", other / "01.png", "--json").json()
        return printed["predictions"][0]["scores"]

    assert scores(1) == pytest.approx(scores(6), abs=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pack nowhere p", "nowhere is not a folder"),
        ("pack . p", "no class folders"),
        ("pack IMAGES p --size 16", "--size must be from 32"),
        ("train --pack . --out m", "not a pack"),
        ("train --pack PACK --out m", "would fit with queries=7"),
        ("train --pack PACK --out m --set k", "KEY=VALUE"),
        ("sweep jont --pack PACK --name s --trials 1", "neither a file nor a preset"),
        ("sweep joint --pack PACK --name ../s --trials 1", "letters, digits"),
        ("sweep joint --pack PACK --name s --trials 1 --set queries=2 --set k=65", "k=65"),
        ("sweep joint --pack PACK --name s --trials 1 --time-budget 5", "a unit"),
        ("sweep joint --pack PACK --name s --set queries=2 --set k=65", "For the method ndpnet"),
        ("methods dn5", "Did you mean 'dn4'"),
        ("evaluate MODEL --pack PACK --protocol x", "lrpabn-2"),
        ("status s", "no sweep 's'"),
        ("promote s", "no sweep 's'"),
        ("ui", "no MLflow store"),
        ("evaluate . --pack PACK", "not a model"),
        ("evaluate MODEL --pack PACK --split dev", "train, val or test"),
        ("evaluate models:/x@champion --pack PACK", "no MLflow store"),
        ("predict MODEL --support IMAGES lost.jpg", "lost.jpg does not exist"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(cli, images, pack, model, tmp_path, command, message):
    paths = {"IMAGES": images, "PACK": pack.folder, "MODEL": model}
    result = cli(*(paths.get(word, word) for word in command.split()))
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert not list(tmp_path.iterdir())


def test_durations():
    texts = ("45s", "90 min", "1h30m", "0.5D")
    assert [parse_duration(text) for text in texts] == [45, 5400, 5400, 43200]
