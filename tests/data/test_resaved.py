"""Copies that were resized or saved again, and look-alikes that are no copies."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fewsweep.pipeline.data import splits
from fewsweep.pipeline.data.plan import PackOptions, plan_pack
from helpers import make_pack, noise_folders

SOURCE = Path("in")


def scene(seed, size=(200, 150)):
    """Detail at several scales, as a photograph has."""
    random = np.random.default_rng(seed)
    layers = (random.integers(40, 216, (n, n, 3), dtype=np.uint8) for n in (3, 8, 20))
    mean = np.mean([np.asarray(Image.fromarray(each).resize(size)) for each in layers], 0)
    return Image.fromarray((2 * mean - 128).clip(0, 255).astype(np.uint8))


def save(picture, name, **options):
    (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(SOURCE / name, **options)


def copies(**options):
    audit = make_pack(SOURCE, Path("pack"), **options).manifest.audit
    sets = audit.copies_within_a_class + audit.copies_across_classes + audit.copies_across_splits
    return sorted(map(sorted, sets))


@pytest.mark.parametrize("size", [32, 224, 1024])
def test_a_copy_in_a_test_class_is_left_out_with_its_source(cli, size):
    for seed, name in enumerate(["a/0", "a/1", "a/2", "b/0", "c/0"]):
        save(scene(seed), f"{name}.jpg", quality=92)
    save(Image.open("in/a/0.jpg").resize((100, 75)), "c/leak.jpg", quality=60)
    save(Image.open("in/a/1.jpg"), "a/again.jpg", quality=50)
    Path("s.csv").write_text("class,split\na,train\nb,val\nc,test")
    packed = cli("pack", "in", "pack", "--size", size, "--splits", "s.csv", "--json").json()
    assert packed["counts"] == {"train": {"a": 2}, "val": {"b": 1}, "test": {"c": 1}}
    assert packed["audit"]["copies_across_splits"] == [["a/0.jpg", "c/leak.jpg"]]
    assert packed["left_out"]["a/again.jpg"] == "a copy of 1.jpg"


def test_every_scale_filter_and_format_is_found_among_many():
    endings = [("jpg", 50), ("jpg", 75), ("jpg", 95), ("webp", 80), ("png", 0)]
    ways = list(product([0.25, 0.6, 1, 2], [0, 1, 2, 4], endings))
    expected = []
    for n, (scale, resampling, (suffix, quality)) in enumerate(ways):
        expected.append([f"a/{n}.jpg", f"b/{n}.{suffix}"])
        save(scene(n), expected[-1][0], quality=75)
        size = (round(200 * scale), round(150 * scale))
        copy = Image.open(SOURCE / expected[-1][0]).resize(size, resampling)
        save(copy, expected[-1][1], quality=quality)
    save(scene(999), "a/alone.jpg")
    assert copies() == sorted(expected)


def test_many_copies_of_one_photograph_are_one_set_whatever_their_names():
    for n, (width, quality) in enumerate(product([400, 300, 200, 120], [60, 75, 90])):
        save(scene(0).resize((width, 150)), f"a/{n}.jpg", quality=quality)
    save(scene(1), "b/0.jpg")
    first = make_pack(SOURCE, Path("pack")).manifest
    for path in list(SOURCE.glob("a/*")):
        path.rename(path.with_stem(f"x{99 - int(path.stem)}"))
    assert (first.images, make_pack(SOURCE, Path("other")).manifest.digest) == (2, first.digest)
    assert "a/2.jpg" not in first.left_out  # the largest, and of those the least compressed


def test_a_copy_that_was_turned_upright_or_has_another_box_is_found():
    exif = Image.Exif()
    exif[0x0112] = 6
    save(scene(0).transpose(Image.Transpose.ROTATE_90), "images/a/phone.jpg", exif=exif)
    save(scene(0).resize((120, 90)), "images/b/sent.jpg")
    save(scene(1), "images/b/other.jpg")
    for name, rows in {
        "images": ["a/phone.jpg", "b/sent.jpg", "b/other.jpg"],
        "classes": "ab",
        "image_class_labels": "122",
        "bounding_boxes": ["0 0 50 50", "40 40 30 30", "0 0 50 50"],
    }.items():
        (SOURCE / f"{name}.txt").write_text("".join(f"{n} {r}\n" for n, r in enumerate(rows, 1)))
    assert copies() == copies(crop=True) == [["images/a/phone.jpg", "images/b/sent.jpg"]]


def labelled(text, colour="white"):
    picture = scene(0)
    ImageDraw.Draw(picture).rectangle((60, 60, 110, 80), colour)
    ImageDraw.Draw(picture).text((64, 64), text, "black")
    return picture


def noisy(picture, seed, spread=3):
    noise = np.random.default_rng(seed).normal(0, spread, np.shape(picture))
    return Image.fromarray((picture + noise).round().clip(0, 255).astype(np.uint8))


LOOK_ALIKES = {
    "small print": lambda n: labelled(f"{500 + n} g"),
    "colour": lambda n: labelled("tea", (230, 230 - 25 * n, 200)),
    "a pixel's movement": lambda n: scene(0, (210, 150)).crop((n, 0, 200 + n, 150)),
    "exposure": lambda n: scene(0).point(lambda level: min(255, level + 6 * n)),
    "nearly blank": lambda n: noisy(Image.new("RGB", (200, 150), "gainsboro"), n),
}


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_look_alikes_are_kept_at_any_size_and_quality(kind):
    for n, (width, quality) in enumerate([(200, 90), (200, 90), (200, 70), (160, 80), (300, 95)]):
        save(LOOK_ALIKES[kind](n).resize((width, 150)), f"{n}/0.jpg", quality=quality)
    assert copies() == []


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_still_cameras_frames_are_kept(suffix):
    for n in range(4):
        save(noisy(scene(0), n), f"{n // 2}/{n}.{suffix}", quality=85)
    assert copies() == []


def test_a_small_copy_does_not_join_two_look_alikes():
    save(labelled("500 g"), "a/0.png")
    save(labelled("600 g"), "b/0.png")
    save(labelled("500 g").resize((50, 38)), "c/small.jpg", quality=50)
    ((_, small),) = copies()
    assert small == "c/small.jpg"


@pytest.mark.parametrize("name", ["cub-dn4", "cub-pcm"])
def test_a_papers_split_keeps_all_but_identical_images(name):
    listed = (Path(splits.__file__).parent / "named_splits/cub-dn4.csv").read_text()
    classes = [line.split(",")[0] for line in listed.splitlines()[1:]]
    noise_folders(SOURCE, dict.fromkeys(classes, 1))
    save(scene(0), f"{classes[0]}/photo.jpg")
    save(scene(0).resize((100, 75)), f"{classes[1]}/small.jpg")
    shutil.copy(SOURCE / classes[2] / "0.png", SOURCE / classes[2] / "same.png")
    assert copies(splits=name) == [[f"{classes[2]}/0.png", f"{classes[2]}/same.png"]]
    assert len(copies()) == 2


def test_a_first_releases_pack_is_not_current_and_keeps_its_folder_in_a_workspace():
    save(scene(0), "a/0.jpg")
    save(scene(1), "b/0.jpg")
    pack, plan = make_pack(SOURCE, Path("pack")), plan_pack(SOURCE, PackOptions(32))
    # Nothing is left out, so 0.1.0 gave this digest to the inputs too, and named the folder for it.
    old = pack.manifest.model_copy(update={"input_digest": pack.manifest.digest, "written_by": ""})
    Path("pack/manifest.json").write_text(old.model_dump_json())
    assert make_pack(SOURCE, Path("pack")).manifest == pack.manifest
    assert plan.digest[:8] != old.input_digest[:8]
