"""`predict`, and the Python API that gives the same answers."""

import csv
import io
import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fewsweep.models.checkpoint import load_model
from fewsweep.pipeline import api
from fewsweep.pipeline.data.pack import SplitImages, open_shard
from fewsweep.pipeline.data.sampling import EpisodeShape
from fewsweep.pipeline.deployment import inference
from fewsweep.pipeline.training.scoring import score_episodes
from helpers import CPU, make_trainer

ODD_NAME = '=1+1 [bold]<b>&_%$, "q" :bird:'


@pytest.fixture
def two(images):
    """Two classes' folders. The first is all in `support`, and of the second one image."""
    one, other = sorted(images.iterdir())[::10]
    shutil.copytree(one, Path("support", ODD_NAME))
    Path("support/other").mkdir()
    shutil.copy(other / "00.png", "support/other")
    return one, other


def test_the_three_forms_agree_and_keep_names_as_text(cli, model, two):
    shutil.copy(two[1] / "00.png", "@odd\x1b[31m.png")
    arguments = ("predict", model, "--support", "support", two[0], "@odd\x1b[31m.png")
    predictions = cli(*arguments, "--json").json()["predictions"]
    labels = [p["label"] for p in predictions]
    assert (labels[:8].count(ODD_NAME) > 4, labels[8:]) == (True, ["other"])
    assert all(sum(p["scores"].values()) == pytest.approx(1) for p in predictions)
    table = cli(*arguments).out
    assert table.count(ODD_NAME) == labels.count(ODD_NAME) and "\x1b" not in table

    rows = list(csv.DictReader(io.StringIO(cli(*arguments, "--csv").out)))
    assert [row["label"] for row in rows] == [label.replace("=", "'=") for label in labels]
    assert rows[-1]["image"] == f"'{predictions[-1]['image']}"
    for row, prediction in zip(rows, predictions, strict=True):
        scores = {name: float(row[f"p({name})"]) for name in (ODD_NAME, "other")}
        assert scores == pytest.approx(prediction["scores"], rel=1e-5)
        assert float(row["probability"]) == max(scores.values())


def test_an_unreadable_query_costs_no_other_its_label(cli, model, two):
    Path("bad.jpg").write_text("no picture")
    result = cli("predict", model, "--support", "support", "bad.jpg", two[1], "--json")
    assert (result.code, len(result.json()["predictions"])) == (2, 8)
    assert "bad.jpg" in result.json()["unreadable"][0] and "1 of the 9" in result.err
    shutil.copy("bad.jpg", "support/other")
    result = cli("predict", model, "--support", "support", two[1], "--json")
    assert (result.code, result.out, "other/bad.jpg" in result.err) == (2, "", True)


@pytest.mark.parametrize("repeats", [0, 4])
def test_more_examples_of_a_class_do_not_favour_it(two, pack, tmp_path, monkeypatch, repeats):
    monkeypatch.setattr(inference, "_MAX_REPEATS", repeats)
    list(make_trainer(pack, tmp_path / "m", method="matchingnet").run())

    def scores(copies):
        support = {"one": [two[0] / "00.png"] * copies, "other": two[1] / "00.png"}
        return api.load_model("m").with_support(support).predict(two[1] / "01.png").scores

    assert scores(1) == pytest.approx(scores(6), abs=1e-4)


def test_files_get_the_scores_of_their_packed_images_at_the_fitted_temperature(model, pack, images):
    loaded, episode = load_model(model, CPU), np.array([[0, 8, 16, 1, 9, 17]], np.int32)
    given = (loaded.card.preprocessing, SplitImages(pack, "val"), episode, EpisodeShape(3, 1, 1))
    logits = score_episodes(loaded.network, *given).logits[0]
    paths = open_shard(pack.folder, pack.manifest.splits["val"].shards[0])["path"].to_pylist()
    files = [images / paths[position] for position in episode[0]]
    classifier = api.load_model(model).with_support(dict(zip("abc", files, strict=False)))
    found = torch.tensor([list(p.scores.values()) for p in classifier.predict_many(files[3:])])
    assert loaded.card.temperature != pytest.approx(1, abs=0.05)
    expected = (logits / loaded.card.temperature).softmax(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_paths_bytes_and_pil_images_get_the_commands_answer(cli, model, two):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.open(two[0] / "01.png").resize((600, 400)).save("large.jpg", exif=exif)
    (printed,) = cli("predict", model, "--support", "support", "large.jpg", "--json").json()[
        "predictions"
    ]
    classifier = api.load_model(model).with_support("support")
    assert classifier.classes == [ODD_NAME, "other"]
    with Image.open("large.jpg") as opened:
        for image in ("large.jpg", Path("large.jpg"), Path("large.jpg").read_bytes(), opened):
            assert classifier.predict(image).scores == printed["scores"]
        assert (opened.size, np.asarray(opened).shape) == ((600, 400), (400, 600, 3))
        assert classifier.predict(opened).scores == pytest.approx(printed["scores"], abs=0.05)
        assert opened.size == (600, 400)


def test_queries_are_read_a_batch_at_a_time(model, two):
    taken = itertools.count()
    endless = (two[0] / "01.png" for _ in taken)
    assert next(api.load_model(model).with_support("support").predict_many(endless)).label
    assert next(taken) == load_model(model, CPU).card.preprocessing.batch_size
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    ("support", "query", "cause"),
    [
        ({"a": "A"}, "A", "two classes or more"),
        ({"a": "A", "b": []}, "A", "'b' has no example"),
        ({"a": "A", "b": ["A", b"text"]}, "A", "example 2 of 'b'"),
        ({"a": "A", "b": "A"}, "lost.png", "lost.png"),
        ({"a": "A", "b": "A"}, ["A"], "predict_many"),
        (["A", "A"], "A", "a folder, or a dict"),
        ({"a": "A", "b": "A"}, np.zeros((3, 9, 9)), r"channels last. This one is \[3, 9, 9\]"),
        ({"a": "A", "b": "A"}, np.zeros((2, 9, 9, 3)), "channels last"),
        ({"a": "A", "b": "A"}, np.full((9, 9, 3), 200.0), "from 200 to 200"),
        ({"a": "A", "b": "A"}, np.full((9, 9, 3), np.nan), "from 0 to 1"),
        ({"a": "A", "b": np.zeros((9, 9, 3), int)}, "A", "not int64"),
        ({"a": "A", "b": [3]}, "A", "not int"),
    ],
)
def test_the_api_names_bad_input(model, two, support, query, cause):
    shutil.copy(two[0] / "00.png", "A")
    with pytest.raises(api.InputError, match=cause):
        api.load_model(model).with_support(support).predict(query)


def test_a_pil_image_whose_file_was_closed_is_named(model, two):
    with Image.open(two[0] / "00.png") as image:
        pass
    with pytest.raises(api.InputError, match="closed"):
        api.load_model(model).with_support("support").predict(image)


def test_the_order_of_the_examples_changes_nothing(model, two):
    one, other = (sorted(folder.iterdir()) for folder in two)
    loaded = api.load_model(model)
    first, second = (
        [p.scores for p in loaded.with_support({"a": a, "b": other[:2]}).predict_many(two[1])]
        for a in (one[:3], one[2::-1])
    )
    assert first == second and len(first) == 8
