"""Input that would give a wrong result, or take all the memory, is refused or mentioned."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from fewsweep.pipeline.data.manifest import read_manifest
from fewsweep.pipeline.data.splits import _PUBLISHED
from fewsweep.pipeline.reporting import progress
from fewsweep.pipeline.reporting.report import importance, paper_table
from helpers import TINY, make_pack, noise_folders, sets
from sweeps import HERE, made_up_sweep


@pytest.mark.parametrize("other", ["arctic tern", "Arctic  Tern"])
def test_class_folders_that_may_be_one_class_are_named(cli, model, other):
    noise_folders(Path("in"), {"Arctic Tern": 2, other: 2, "Gull": 2})
    results = cli("pack", "in", "out"), cli("predict", model, "--support", "in", "in/Gull")
    assert [result.code for result in results] == [2, 0]
    for result in results:
        assert f"{other!r}" in result.err and "differ only in case" in result.err


def test_images_are_known_by_their_contents_and_other_files_are_named(cli, model):
    noise_folders(Path("in"), {"a": 2, "b": 1, "c": 1})
    Path("in/a/0.png").rename("in/a/photo")
    Path("in/b/0.png").rename("in/b/photo.png.1")
    Path("in/a/notes.txt").write_text("no image")
    labelled = cli("predict", model, "--support", "in", "in/a", "--json")
    found = labelled.json()["predictions"]
    assert [Path(each["image"]).name for each in found] == ["1.png", "photo"]
    assert list(found[0]["scores"]) == ["a", "b", "c"]
    assert "left out: notes.txt" in labelled.err
    assert "a/photo, b/photo.png.1" in cli("pack", "in", "out", "--size", 32).err


def test_an_augmentation_that_cannot_apply_is_mentioned_and_reported_on(cli, pack, encoders):
    frozen = {"method": "prototypes", "encoder": str(encoders / "dino")}
    train = ["train", "--pack", pack.folder, "--out", "m", *sets(**TINY, **frozen)]
    assert "augment" not in cli(*train).err
    assert "augment=affine has no effect" in cli(*train, "--set", "augment=affine").err
    idle = cli(*train, "--out", "other", "--set", "tune_epochs=2")
    assert "Unused: tune_epochs" in idle.err and "encoder is frozen" in idle.out
    endings = [
        ("complete", (n / 10, n / 9), 8, frozen | {"lr": [1e-3, 1e-2][n > 4]}) for n in range(9)
    ]
    sweep = made_up_sweep(endings)
    space = sweep.record.space.model_copy(
        update={
            "settings": {
                "augment": ["flip", "affine"],
                "lr": [1e-3, 1e-2],
                "whitening": [0.0, 0.5],
            },
            "methods": {"prototypes": {}},
        }
    )
    sweep = replace(sweep, record=sweep.record.model_copy(update={"space": space}))
    assert {each.key for each in importance.importances(sweep, sweep.best)} == {"lr"}


def test_the_two_lists_of_dn4_are_told_apart():
    names = [
        line.rpartition(",")[0]
        for line in (_PUBLISHED / "cub-dn4.csv").read_text().splitlines()[1:]
    ]
    noise_folders(Path("cub"), dict.fromkeys(names, 1))
    later, papers = (
        make_pack(Path("cub"), Path(n), splits=n).manifest for n in ("cub-dn4", "cub-dn4-2019")
    )
    assert len({*later.splits["test"].classes} & {*papers.splits["test"].classes}) == 10
    assert "2023" in later.split_origin.description
    figure = next(each for each in paper_table.published(["atlnet"]) if each.data == "cub")
    marks = ["; ".join(paper_table.differences(figure, each, [])) for each in (later, papers)]
    assert ["another split" in mark for mark in marks] == [True, False]
    assert all("the 2010 edition" in mark for mark in marks)
    old = later.model_dump(mode="json") | {"version": 1}
    old["split_origin"]["description"] = "cub-dn4, as published with DN4"
    Path("cub-dn4/manifest.json").write_text(json.dumps(old))
    assert read_manifest(Path("cub-dn4")) == later


def test_what_is_past_a_limit_is_refused_before_any_work(cli, pack, model):
    train = ["train", "--pack", pack.folder, "--out", "m", *sets(**TINY)]
    for words, cause in (
        ([*train, "--set", "val_episodes=1000000000"], "at most 1,000,000 episodes"),
        (
            [
                *train,
                *sets(method="lrpabn", pooling="full_rank", bilinear_dim=16384, encoder="resnet12"),
            ],
            "limit is 500,000,000",
        ),
        (["methods", "lrpabn", "--size", 1024], "limit is 500,000,000"),
        (["evaluate", model, "--pack", pack.folder, "--repeats", 10**9], "Lower --episodes"),
    ):
        result = cli(*words)
        assert result.code == 2 and cause in result.err
    assert not Path("m").exists() and not HERE.exists()


def test_long_steps_show_a_count_and_the_time_left_when_piped(
    cli, images, pack, model, monkeypatch
):
    evaluate = ["evaluate", model, "--pack", pack.folder, "--episodes", 20]
    assert cli(*evaluate).err == ""
    monkeypatch.setattr(progress, "PERIOD_SECONDS", 0)
    archive = shutil.make_archive("birds", "zip", images)
    for words, stages in (
        (evaluate, ["Scoring episodes"]),
        (["pack", archive, "out", "--size", 32], ["Unpacking", "Packing"]),
        (["predict", model, "--support", images, images], ["Labelling"]),
    ):
        shown = cli(*words).err
        for stage in stages:
            assert re.search(rf"^{stage}: \d+ of \d+, about \d+ s left$", shown, re.MULTILINE)
