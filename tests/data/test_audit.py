"""What `pack` finds, says and records."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewsweep.pipeline.data import packing
from fewsweep.pipeline.data.pack import Pack, SplitImages, file_checksums
from helpers import TINY, noise_folders, sets

PACK = ("pack", "source", "pack", "--size", 32)


def resave(source, target):
    """The same picture, in other bytes."""
    Image.open(source).save(target)


@pytest.mark.parametrize("copy", [shutil.copy, resave])
def test_identical_images_are_named_and_never_packed_twice(cli, monkeypatch, copy):
    monkeypatch.setattr(packing, "SHARD_BYTES", 2 * 38 * 38 * 3)
    noise_folders(Path("source"), {"a": 5, "b": 3, "c": 3, "d": 1})
    Path("s.csv").write_text("class,split\na,train\nb,train\nc,val\nd,test")
    for one, other in (("a/0", "a/again"), ("a/1", "b/stray"), ("a/2", "c/stray"), ("d/0", "c/d")):
        copy(f"source/{one}.png", f"source/{other}.tiff")
    printed = cli(*PACK, "--splits", "s.csv", "--json").json()
    audit = printed["audit"]
    assert printed["counts"] == {"train": {"a": 3, "b": 3}, "val": {"c": 3}, "test": {}}
    assert [sorted(paths) for paths in audit["copies_within_a_class"]] == [
        ["a/0.png", "a/again.tiff"]
    ]
    assert audit["copies_across_classes"] == [["a/1.png", "b/stray.tiff"]]
    assert audit["copies_across_splits"] == [["a/2.png", "c/stray.tiff"], ["c/d.tiff", "d/0.png"]]
    assert (audit["small_classes"]["test"], len(printed["left_out"])) == ({"d": 0}, 7)
    assert json.loads(Path("pack/manifest.json").read_text())["audit"] == audit

    pack = Pack.open(Path("pack"))
    pixels = np.concatenate(
        [s for split in ("train", "val") for s in SplitImages(pack, split).shards]
    )
    assert len(pixels) == len(np.unique(pixels, axis=0)) == 9
    assert len(file_checksums(pack, "train")) == 6
    written = Path("pack/manifest.json").stat().st_ino
    said = cli(*PACK, "--splits", "s.csv").out
    assert Path("pack/manifest.json").stat().st_ino == written
    assert "across splits, all left out: a/2.png = c/stray.tiff" in said and "a (3), b (3)" in said

    for path in printed["left_out"]:
        Path("source", path).unlink()
    Path("s.csv").write_text("class,split\na,train\nb,train\nc,val")
    again = cli(*PACK, "--splits", "s.csv", "--json").json()
    assert (again["digest"], again["left_out"]) == (printed["digest"], {})


def test_every_file_that_is_not_packed_is_named_or_counted(cli):
    source = noise_folders(Path("source"), {"a": 2, "b": 2, "c": 2})
    for name in ("a/1.PSD", "b/2.psd", "b/3.cr2", "a/x.xml", "b/y.XML", "LICENSE", "loose.jpg"):
        (source / name).write_text(name)
    for name in ("a/empty.jpg", "c/empty.jpg"):
        (source / name).touch()
    (source / "c/cut.png").write_bytes((source / "a/0.png").read_bytes()[:200])
    refused = cli(*PACK)
    assert refused.code == 2 and "That is 6" in refused.err
    counts = (
        "Photoshop, which must be converted to JPEG or PNG: 2",
        "an empty file: 2",
        "cut short: 1",
    )
    assert all(part in refused.err for part in (*counts, "b/3.cr2 (camera raw", "c/cut.png"))
    printed = cli(*PACK, "--skip-bad", "--json").json()
    assert (printed["images"], len(printed["audit"]["unreadable"])) == (6, 6)
    assert printed["audit"]["other_files"] == {".xml": 2, "": 1}
    assert printed["left_out"]["loose.jpg"] == "it has no class"
    said = cli(*PACK, "--skip-bad").out
    assert all(part in said for part in (*counts, "loose.jpg (it has no class)"))
    assert cli(*PACK).code == 2


def test_a_long_tailed_data_set_trains_with_the_default_split(cli):
    noise_folders(
        Path("source"),
        {f"big{n}": 16 for n in range(15)} | {f"rare{n}": 1 + n % 4 for n in range(45)},
    )
    printed = cli(*PACK, "--json").json()
    small = printed["audit"]["small_classes"]
    assert [len(printed["splits"][s]) - len(small[s]) for s in small] == [5, 5, 5]
    assert f"{min(small['train'])} ({small['train'][min(small['train'])]})" in cli(*PACK).out
    trained = cli("train", "--pack", "pack", "--out", "m", *sets(episodes=1, val_episodes=2))
    assert trained.code == 0 and min(small["val"]) in trained.err


@pytest.mark.parametrize("splits", ["3/6/6", "6/3/6", "6/6/3", "4/3/8"])
def test_too_few_classes_stop_a_sweep_with_settings_that_fit(cli, splits):
    noise_folders(Path("source"), dict.fromkeys("abcdefghijklmno", 3))
    assert "would fit with way=3 and queries=2" in cli(*PACK, "--splits", splits).out
    sweep = cli("sweep", "joint", "--pack", "pack", "--name", "s", *sets(**TINY))
    assert sweep.code == 2 and "way=3" in sweep.err
    assert not Path("fewsweep-workspace/sweeps").exists()
    assert cli("train", "--pack", "pack", "--out", "m", *sets(**TINY, way=3)).code == 0


def test_a_jpeg_and_its_lossless_copies_are_one_image(cli):
    noise_folders(Path("source"), dict.fromkeys("abc", 2))
    Image.open("source/a/0.png").resize((640, 480)).save("source/a/photo.jpg")
    shutil.copy("source/a/photo.jpg", "source/b/same.jpg")
    resave("source/a/photo.jpg", "source/c/converted.png")
    assert list(cli(*PACK, "--json").json()["left_out"]) == [
        "a/photo.jpg",
        "b/same.jpg",
        "c/converted.png",
    ]


def test_identical_unreadable_files_are_unreadable_and_new_files_renew_the_audit(cli):
    noise_folders(Path("source"), dict.fromkeys("abc", 2))
    for name in "ab":
        Path("source", name, "x.psd").write_text("the same")
    assert "That is 2 (Photoshop" in cli(*PACK).err
    cli(*PACK, "--skip-bad")
    Path("source/a/notes.txt").touch()
    Path("pack/._manifest.json").touch()
    assert cli(*PACK, "--skip-bad", "--json").json()["audit"]["other_files"] == {".txt": 1}
