"""What `predict` and `gallery check` print and draw."""

import csv
import html
import io
import re
from pathlib import Path

import pytest
from scipy.stats import binomtest

import fewsweep
from fewsweep import Gallery
from fewsweep.pipeline.reporting import predictions

ODD_NAME = "<b>&_%$=1+1"


def test_the_forms_agree_on_runners_up_and_unknown(cli, gallery, species):
    Gallery.open("g").add({"=1+1": species[3][0]})
    predict = ("predict", "g", *species[5], *species[14], "--top", 3, "--keep-known", 0.6)
    found = cli(*predict, "--json").json()["predictions"]
    assert {one["known"] for one in found} == {True, False}
    rows = list(csv.DictReader(io.StringIO(cli(*predict, "--csv").out)))
    for one, row in zip(found, rows, strict=True):
        assert one["top"] == sorted(one["scores"], key=one["scores"].get, reverse=True)[:3]
        assert one["known"] == (one["familiarity"] >= 0.4) == (row["known"] == "True")
        listed = [row[key] for key in ("label", "label_2", "label_3")]
        assert listed == [name.replace("=", "'=") for name in one["top"]]
        assert row["nearest"] == one["nearest"]
    table = cli(*predict).out
    assert (table.count("runner-up"), table.count(" no ")) == (
        32,
        sum(not p["known"] for p in found),
    )
    result = fewsweep.predict("g", species[5], top=3)
    assert list(result.to_pandas()) == list(rows[0]) and "runners-up" in repr(result)


def test_a_table_from_support_keeps_its_columns(cli, gallery, calibrated_model, species):
    printed = cli("predict", calibrated_model, "--support", "examples", species[5][0], "--csv").out
    assert printed.startswith("image,label,probability,p(a),p(b),p(c)\n")


def test_the_page_has_the_least_sure_first_and_names_as_text(cli, gallery, species, monkeypatch):
    monkeypatch.setattr(predictions, "MAX_QUERIES", 4)
    Gallery.open("g").add({ODD_NAME: species[5][0]})
    Path("bad.jpg").write_text("no picture")
    predict = ("predict", "g", *species[5], "bad.jpg", *species[14], "--html", "out/page.html")
    for _ in range(2):
        labelled = cli(*predict, "--keep-known", 0.6, "--json")
    page, found = Path("out/page.html").read_text(), labelled.json()["predictions"]
    assert labelled.code == 2 and "1 of the 17 queries cannot be read" in page
    doubtful = sorted(found, key=lambda one: one["scores"][one["label"]])
    for known in (True, False):
        for one in [one for one in doubtful if one["known"] == known][4:]:
            doubtful.remove(one)
    assert 4 < len(doubtful) <= 8
    shown = re.findall(r'Query</b> <span class="file">(.*?)<', page)
    assert shown == [one["image"] for one in doubtful] and page.count("<img") == 4 * len(shown)
    assert html.escape(ODD_NAME) in page and ODD_NAME not in page
    refusals = re.findall(r'<section class="unknown">\n<h2>(.*?)</h2>(.*?)</section>', page, re.S)
    assert len(refusals) == sum(not one["known"] for one in doubtful) > 0
    for heading, matches in refusals:
        assert "none of these classes" in heading and "<bdi>" not in heading
        assert "probability" not in heading and " · " not in matches


def test_check_on_queries_counts_what_predict_says(cli, gallery, species, lay_out):
    given = {"a": species[0][1:], "B": species[7][2:], "c": species[7][:1], "zebra": species[3]}
    checked = cli("gallery", "check", "g", "--queries", lay_out("queries", given), "--json")
    opened, result = Gallery.open("g"), checked.json()
    said = {name.lower(): list(opened.predict_many(files)) for name, files in given.items()}
    strangers = said.pop("zebra")
    right = {name: sum(one.label == name for one in each) for name, each in said.items()}
    assert result["recall"] == pytest.approx({n: right[n] / len(said[n]) for n in said})
    assert result["accuracy"] == pytest.approx(sum(right.values()) / 14) and result["top5"] == 1
    wilson = binomtest(sum(right.values()), 14).proportion_ci(method="wilson")
    assert result["interval"] == pytest.approx([*wilson], abs=1e-4)
    assert {"label": "c", "predicted": "b", "count": 1} in result["confused"]
    assert result["strangers_refused"] == sum(not one.known for one in strangers) / 8
    assert "c" in result["needs"]
    assert "strangers: zebra" in checked.err


def test_check_leaves_one_out_and_warns_of_training_files(cli, calibrated_model, pack, images):
    splits = pack.manifest.splits
    examples = {name: sorted((images / name).iterdir())[:3] for name in splits["test"].classes}
    lone, trained = splits["train"].classes[0], splits["train"].classes[1]
    examples |= {
        lone: [images / lone / "00.png"],
        trained: sorted((images / trained).iterdir())[:2],
    }
    Gallery.build(calibrated_model, examples, "g")
    checked, model = cli("gallery", "check", "g", "--json"), fewsweep.load_model(calibrated_model)
    stored = {name: each.names for name, each in Gallery.open("g")._labeller.examples.items()}
    places, rest = [], dict(stored)
    for row in range(3):
        asked = {name: files[row] for name, files in stored.items() if len(files) > max(row, 1)}
        rest |= {name: [f for f in stored[name] if f != file] for name, file in asked.items()}
        labelled = model.with_support(rest).predict_many(asked.values(), top=7)
        places += [one.top.index(name) for one, name in zip(labelled, asked, strict=True)]
    result = checked.json()
    assert result["accuracy"] == pytest.approx(places.count(0) / 17)
    assert result["top5"] == pytest.approx(sum(place < 5 for place in places) / 17)
    assert lone not in result["recall"] and lone in result["needs"]
    assert result["seen_images"] == 2 and "trained on 2 of the 17 photographs" in checked.err
    assert f"Not scored, with one example or one group: {lone}" in cli("gallery", "check", "g").out
    Gallery.build(calibrated_model, {name: files[0] for name, files in examples.items()}, "ones")
    assert "--queries" in cli("gallery", "check", "ones").err
