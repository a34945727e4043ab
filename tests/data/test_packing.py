import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from fewsweep.models.errors import InputError
from fewsweep.models.images import decode
from fewsweep.pipeline.data import packing
from fewsweep.pipeline.data.pack import Pack, SplitImages
from helpers import make_pack, noise_folders


@pytest.fixture
def source(tmp_path):
    return noise_folders(tmp_path / "source", {"a": 3, "b b": 4, "ç": 2})


def test_shards_are_plain_arrow_and_hold_each_image_once(source, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_BYTES", 2 * 38 * 38 * 3)
    pack = make_pack(source, tmp_path / "pack", splits="3/0/0")
    train = pack.manifest.splits["train"]
    assert (train.classes, train.counts, len(train.shards)) == (["a", "b b", "ç"], [3, 4, 2], 5)
    table = pa.concat_tables(
        pa.ipc.open_file(pack.folder / s.file).read_all() for s in train.shards
    )
    assert table["class"].to_pylist() == ["a"] * 3 + ["b b"] * 4 + ["ç"] * 2
    originals = np.stack([decode(source / path, 38) for path in table["path"].to_pylist()])
    order = np.array([8, 0, 3, 4, 1, 2, 7, 6, 5])
    assert np.array_equal(SplitImages(pack, "train").take(order), originals[order])


def test_images_are_mapped_and_not_loaded(pack):
    before = pa.total_allocated_bytes()
    images = SplitImages(pack, "train")
    assert pa.total_allocated_bytes() - before < images.take(np.array([0])).nbytes


def test_the_digest_follows_contents_and_options_only(source, tmp_path):
    def digest(root, **options):
        return make_pack(root, tmp_path / "pack", **options).manifest.digest

    first = digest(source)
    moved = shutil.copytree(source, tmp_path / "moved")
    (moved / "a" / "0.png").rename(moved / "a" / "z.PNG")
    (moved / "a" / "._z.png").write_text("resource fork")
    (moved / "a" / "Thumbs.db").write_text("thumbnails")
    assert make_pack(moved, tmp_path / "other").manifest.digest == first
    others = [digest(source, size=40), digest(source, splits="3/0/0")]
    Image.new("RGB", (5, 5)).save(source / "a" / "0.png")
    assert len({first, *others, digest(source)}) == 4


def test_an_unchanged_pack_is_left_alone_and_a_damaged_one_is_mended(source, tmp_path):
    pack = make_pack(source, tmp_path / "pack")
    shard = pack.folder / pack.manifest.splits["train"].shards[0].file
    written = shard.stat().st_mtime_ns
    make_pack(source, pack.folder)
    assert shard.stat().st_mtime_ns == written
    good = shard.read_bytes()
    shard.write_bytes(good[:999] + b"spoilt" + good[1005:])
    with pytest.raises(InputError, match="damaged"):
        SplitImages(pack, "train")
    make_pack(source, pack.folder)
    assert shard.read_bytes() == good


def test_nothing_of_the_users_is_overwritten(source, tmp_path):
    with pytest.raises(InputError, match="not a pack"):
        make_pack(source, source / "a")
    pack = make_pack(source, tmp_path / "pack")
    (pack.folder / "notes.txt").write_text("mine")
    assert make_pack(source, pack.folder, size=40).manifest.size == 40
    assert (pack.folder / "notes.txt").read_text() == "mine"


def test_bad_files_are_listed_together_or_skipped(source, tmp_path):
    clean = make_pack(source, tmp_path / "clean").manifest.digest
    (source / "a" / "empty.jpg").touch()
    (source / "ç" / "cut.png").write_bytes((source / "a" / "0.png").read_bytes()[:200])
    with pytest.raises(InputError, match=r"(?s)empty\.jpg.*cut\.png"):
        make_pack(source, tmp_path / "pack")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clean", "source"]
    manifest = make_pack(source, tmp_path / "pack", skip_bad=True).manifest
    assert manifest.left_out == {"a/empty.jpg": "unreadable", "ç/cut.png": "unreadable"}
    assert manifest.digest == clean


def test_identical_files_are_left_out(source, tmp_path):
    shutil.copy(source / "a" / "0.png", source / "a" / "again.png")
    shutil.copy(source / "a" / "1.png", source / "ç" / "stray.png")
    manifest = make_pack(source, tmp_path / "pack").manifest
    assert (manifest.images, set(manifest.left_out)) == (
        8,
        {"a/again.png", "a/1.png", "ç/stray.png"},
    )


def test_cub_layout_and_its_boxes(tmp_path):
    root = tmp_path / "CUB"
    (root / "images" / "001.Gull").mkdir(parents=True)
    picture = Image.new("RGB", (30, 20), "red")
    picture.paste("blue", (10, 5, 25, 15))
    picture.save(root / "images" / "001.Gull" / "g.png")
    for name, text in {
        "images": "7 001.Gull/g.png",
        "classes": "1 001.Gull",
        "image_class_labels": "7 1",
        "bounding_boxes": "7 10.0 5.0 15.0 10.0",
    }.items():
        (root / f"{name}.txt").write_text(f"{text}\n")
    for crop in (True, False):
        pack = make_pack(root, tmp_path / "pack", crop=crop)
        assert pack.manifest.splits["train"].classes == ["001.Gull"]
        assert (SplitImages(pack, "train").take(np.array([0])) == (0, 0, 255)).all() == crop


def test_crop_needs_boxes(source, tmp_path):
    with pytest.raises(InputError, match="--crop needs bounding boxes"):
        make_pack(source, tmp_path / "pack", crop=True)


def test_a_changed_image_is_noticed_whatever_its_size_and_time(source, tmp_path, monkeypatch):
    path = source / "a" / "plain.bmp"
    Image.new("RGB", (5, 5), "red").save(path)
    first, stamp = make_pack(source, tmp_path / "pack").manifest, path.stat().st_mtime_ns
    with monkeypatch.context() as patch:
        patch.setattr(packing, "decode_for_pack", None)
        assert make_pack(source, tmp_path / "pack").manifest == first
    Image.new("RGB", (5, 5), "blue").save(path)
    os.utime(path, ns=(stamp, stamp))
    assert make_pack(source, tmp_path / "pack").manifest.digest != first.digest


KILLED_PACK = """
import os, signal, sys
from fewsweep.pipeline.cli.app import main
moment = int(sys.argv.pop())

def count(event, given):
    global moment
    if event in ("os.rename", "shutil.rmtree") and "pack" in str(given[0]):
        if (moment := moment - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
main()
"""


@pytest.mark.slow
def test_a_killed_pack_leaves_a_whole_pack_or_none(source, tmp_path):
    folder, sizes = tmp_path / "out" / "pack", []
    for moment in itertools.count():
        make_pack(source, folder)
        words = ["pack", source, folder, "--size", "40", str(moment)]
        status = subprocess.run([sys.executable, "-c", KILLED_PACK, *words], check=False).returncode
        for manifest in folder.parent.glob("*/manifest.json"):
            pack = Pack.open(manifest.parent)
            assert sum(len(SplitImages(pack, split)) for split in pack.manifest.splits) == 9
        sizes.append(
            Pack.open(folder).manifest.size if (folder / "manifest.json").exists() else None
        )
        if status == 0:
            break
    assert [size for size, _ in itertools.groupby(sizes)] == [32, None, 40]
    assert list(folder.parent.iterdir()) == [folder] and not list(folder.glob(".*"))


@pytest.mark.parametrize(
    ("text", "cause"), [('{"version": 9}', "format version 9"), ('{"name": "my app"}', "damaged")]
)
def test_a_later_or_foreign_manifest_is_named_and_kept(source, tmp_path, text, cause):
    manifest = make_pack(source, tmp_path / "pack").folder / "manifest.json"
    manifest.write_text(text)
    for action in (Pack.open, lambda folder: make_pack(source, folder)):
        with pytest.raises(InputError, match=cause):
            action(manifest.parent)
    assert manifest.read_text() == text
