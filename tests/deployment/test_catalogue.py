"""A gallery with no search, which is kept in step with a folder."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fewsweep
from fewsweep import Gallery, InputError
from fewsweep.pipeline.deployment.gallery import read_manifest
from helpers import contents


def scores(gallery, files):
    found = Gallery.open(gallery).predict_many(files)
    return np.array([[*each.scores.values(), each.familiarity] for each in found])


def test_an_encoder_needs_two_photographs_and_adding_reorders_nothing(
    cli, encoders, species, lay_out
):
    for shot in (1, 5):
        lay_out(
            "examples",
            {c: species[n][:shot] for n, c in enumerate("abcd"[: 2 if shot == 1 else 4])},
        )
        built = cli("gallery", "build", f"hf:{encoders / 'dino'}", "examples", "g", "--size", 32)
        assert ("a rough guess" if shot == 1 else "fitted on 20 examples") in built.out, built.err
        gallery = Gallery.open("g")
        assert gallery.predict(species[1][0]).label == "b"
        before = [each.top for each in gallery.predict_many(species[5], top=9)]
        assert gallery.add({"new": species[9][0]}).encoded == 1
        after = [each.top for each in gallery.predict_many(species[5], top=9)]
        assert before == [[c for c in top if c != "new"] for top in after]
        gallery.remove("new")
    assert not Path("fewsweep-workspace/sweeps").exists()
    assert [len(list(Path("g", part).iterdir())) for part in ("model", "classes")] == [1, 4]
    fewsweep.export("g", "served")
    np.testing.assert_allclose(scores("served", species[5]), scores("g", species[5]), atol=1e-5)
    card = Path("served/README.md").read_text()
    assert "no search" in card and str(encoders) not in card


def test_a_whitening_on_the_examples_does_not_flatter_them(encoders):
    noise = np.random.default_rng(0).integers(0, 256, (30, 6, 14, 4, 4, 3), np.uint8)
    right, known = [], []
    for number, classes in enumerate(noise[:8]):
        pictures = [[Image.fromarray(each).resize((32, 32)) for each in own] for own in classes]
        examples = {str(n): own[:4] for n, own in enumerate(pictures)}
        gallery = Gallery.build(encoders / "dino", examples, str(number), size=32)
        right.append(gallery.check().accuracy)
        known += [each.known for own in pictures for each in gallery.predict_many(own[4:])]
    assert np.mean(right) == pytest.approx(1 / 6, abs=0.1)
    assert np.mean(known) > 0.88


def test_sync_follows_a_folder(cli, gallery, calibrated_model, species, lay_out):
    lay_out("examples", {"d": species[3][4:6], "c": species[14][4:5]})
    shutil.move("examples/c/02.png", "examples/b/moved.png")
    Path("examples/c/03.png").rename("examples/c/renamed.png")
    Path("examples/c/00.png").unlink()
    shutil.rmtree("examples/a")
    synced = cli("gallery", "sync", "g", "examples")
    assert " ".join(synced.out.split()).endswith(
        "Encoded 3. Moved 1: examples/c/02.png. Removed 2: examples/a/00.png, examples/c/00.png. "
        "New: d. Gone: a."
    )
    whole = Gallery.build(calibrated_model, "examples", "whole")
    assert Gallery.open("g").counts == whole.counts == {"b": 3, "c": 3, "d": 2}
    np.testing.assert_allclose(scores("g", species[5]), scores(whole, species[5]), atol=1e-4)
    assert Gallery.open("g").predict(species[14][3]).nearest == "examples/c/renamed.png"
    assert len(list(gallery.glob("pictures/*"))) == 8
    before = contents("g")
    again = cli("gallery", "sync", "g", "examples", "--json").json()
    assert (again["encoded"], again["removed"], contents("g")) == (0, 0, before)


@pytest.mark.parametrize("fault", ["empty", "mount point", "link", "another folder"])
def test_sync_loses_nothing_to_a_missing_disk(cli, gallery, species, lay_out, fault):
    shutil.rmtree("examples/a" if fault in ("mount point", "link") else "examples")
    if fault == "link":
        Path("examples/a").symlink_to("/unmounted/a")
    elif fault == "another folder":
        lay_out("examples", {"x": species[1][:1], "y": species[2][:1]})
    else:
        Path("examples/a").mkdir(parents=True)
    before = contents("g/classes")
    assert cli("gallery", "sync", "g", "examples").code == 2 and contents("g/classes") == before
    assert cli("gallery", "sync", "g", "examples", "--force").code == (2 if fault == "empty" else 0)


def test_add_takes_one_classs_folder_and_remove_one_photograph(cli, gallery, species, lay_out):
    lay_out("new", {"Tern": species[3][4:7], "photos": species[4][:2]})
    assert "New: Tern." in cli("gallery", "add", "g", "new/Tern").out
    assert cli("gallery", "add", "g", "new/photos").code == 2
    Path("new/Tern/05.png").unlink()
    removed = cli(
        "gallery", "remove", "g", species[3][4], "Tern/05.png", "examples/a/00.png", "--json"
    )
    assert removed.json()["counts"] == {"Tern": 1, "b": 2, "c": 4}
    assert len(list(gallery.glob("pictures/*"))) == 7
    Gallery.open("g").add(lay_out("copied/b", {"": species[14][:1]}))
    assert Gallery.open("g").remove("copied/b/00.png", "new/Tern/").counts == {"b": 2, "c": 4}


def test_visits_that_are_added_one_at_a_time_are_groups(calibrated_model, species, lay_out):
    lay_out("first", {"a/visit 1": species[0][:3], "b/visit 1": species[1][:3]})
    gallery = Gallery.build(calibrated_model, "first", "g")
    assert gallery.add(lay_out("a", {"visit 2": species[0][3:6]})).counts == {"a": 6, "b": 3}
    lay_out("flat", {"": species[1][3:5]})
    Path("flat/labels.csv").write_text("file,label,visit\n03.png,b,May\n04.png,b,May")
    gallery.add("flat")
    assert gallery.check().grouped and gallery.check().queries == 11
    assert "Station wagon" in gallery.add(lay_out("new", {"Station wagon": species[2]})).counts


def test_a_renamed_class_keeps_its_calibration(gallery, species):
    field = {"a": species[0][2:], "b": species[7][2:]}
    assert Gallery.open("g").calibrate(field).photographs == 12
    Path("examples/a").rename("examples/z")
    assert Gallery.open("g").sync("examples").moved == 1
    assert read_manifest(gallery).fit.photographs == 12
    assert "fitted on them" in " ".join(repr(Gallery.open("g").check({"b": field["b"]})).split())


def test_reviewed_predictions_become_examples(cli, gallery, species, lay_out):
    Gallery.open("g").add({"=d": species[3][0]})
    lay_out("seen", {"": species[5][:6]})
    rows = list(csv.DictReader(cli("predict", "g", "seen", "--csv").out.splitlines()))
    changes = [
        {"known": "TRUE", "label": "'=d"},
        {"known": "False"},
        {"known": "False", "label": "New class"},
        {"known": "True", "label": "new_class"},
        {"label": "unknown"},
        {"label": ""},
    ]
    with Path("labels.csv").open("w", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | change for row, change in zip(rows, changes, strict=True))
    added = cli("gallery", "add", "g", "labels.csv", "--json")
    assert added.json()["counts"] == {"=d": 2, "New class": 2, "a": 1, "b": 2, "c": 4}
    assert "seen/01.png, seen/04.png, seen/05.png" in added.err
    assert "seen/01.png was called unknown" in cli("gallery", "calibrate", "g", "labels.csv").err
    Path("again.csv").write_text("image,label,known\nseen/02.png,a,yes")
    corrected = Gallery.open("g").add("again.csv").counts
    assert (corrected["a"], corrected["New class"]) == (2, 1)
    shutil.rmtree("seen")
    with pytest.raises(InputError, match=r"line 2: seen/00\.png was not found"):
        Gallery.open("g").add("labels.csv")
