"""The commands that start no Ray."""

import json
import shutil
from pathlib import Path

import pytest

from fewsweep.models.registry import METHODS
from fewsweep.pipeline.commands.arguments import parse_duration
from helpers import TINY, noise_folders, sets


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


def test_evaluate_notices_seen_images_under_new_names_and_another_crop(cli, model, pack, images):
    for name in pack.manifest.splits["test"].classes:
        shutil.copytree(images / name, f"mixed/{name}")
    for split in ("train", "val"):
        shutil.copy(
            images / pack.manifest.splits[split].classes[0] / "00.png", f"mixed/{name}/{split}.png"
        )
    assert cli("pack", "mixed", "p", "--size", 40, "--splits", "0/0/5").code == 0
    manifest = Path("p/manifest.json")
    manifest.write_text(manifest.read_text().replace('"crop": false', '"crop": true'))
    scored = cli("evaluate", model, "--pack", "p", "--episodes", 2, "--json")
    assert (scored.json()["seen_classes"], scored.json()["seen_images"]) == ([], 2)
    for note in ("2 of these 42 test images", "without --crop, and this one with", "shrunk"):
        assert note in scored.err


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


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pack nowhere p", "nowhere does not exist"),
        ("pack . p", "no class folders"),
        ("pack IMAGES p --size 16", "--size must be from 32"),
        ("train --pack . --out m", "not a pack"),
        ("train --pack PACK --out m", "--out m --set queries=7"),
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
        ("rollback s", "no MLflow store"),
        ("export . out", "not a model"),
        ("predict MODEL --support IMAGES IMAGES --csv --json", "not both"),
        ("ui", "no MLflow store"),
        ("evaluate . --pack PACK", "not a model"),
        ("evaluate MODEL --pack PACK --split held", "train, val or test"),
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


@pytest.mark.parametrize(
    "name", ["..", "../x", "/tmp/x", "a/b", "a\\b", "x' or name != '", "a%", "a\n", ""]
)
def test_a_name_can_neither_leave_the_workspace_nor_enter_a_query(
    cli, pack, images, tmp_path, name
):
    for command in (
        ("sweep", "joint", "--pack", pack.folder, "--name", name),
        ("status", name),
        ("promote", name),
        ("rollback", name),
        *([("promote", "s", "--model", name), ("run", images, "--model", name)] if name else []),
    ):
        result = cli(*command)
        assert (result.code, "letters, digits" in result.err) == (2, True), command
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 9}, "format version 9"), ({"recipe": 1}, "damaged")]
)
def test_a_later_or_damaged_training_record_is_named(cli, model, pack, change, cause):
    path = Path(shutil.copytree(model, "m"), "model.json")
    card = json.loads(path.read_text())
    path.write_text(json.dumps(card | {"training": card["training"] | change}))
    result = cli("evaluate", "m", "--pack", pack.folder)
    assert (result.code, cause in result.err) == (2, True)
