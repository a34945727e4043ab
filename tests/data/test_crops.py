"""Boxes on photographs that are stored on their side, and packs whose pixels have changed."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from fewsweep.models.errors import InputError
from fewsweep.pipeline.data.pack import SplitImages, file_checksums
from helpers import make_pack

TURN = Image.Transpose
STORING = {2: TURN.FLIP_LEFT_RIGHT, 3: TURN.ROTATE_180, 4: TURN.FLIP_TOP_BOTTOM, 5: TURN.TRANSPOSE}
STORING |= {6: TURN.ROTATE_90, 7: TURN.TRANSVERSE, 8: TURN.ROTATE_270}
BOX = [16, 32, 32, 16]


def photograph(path, orientation, size=(96, 128)):
    """Save a black picture with a red and blue patch at BOX. Gives its stored box and size."""
    picture = Image.new("RGB", size)
    picture.paste("red", (16, 32, 32, 48))
    picture.paste("blue", (32, 32, 48, 48))
    picture.putpixel((20, 40), (255, 10 * orientation, 0))
    stored = picture.transpose(STORING[orientation]) if orientation > 1 else picture
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".heic":
        heif = pillow_heif.from_pillow(stored)
        heif.save(path, exif=exif.tobytes(), quality=95)
    else:
        stored.save(path, exif=exif, **({"quality": 95} if path.suffix == ".jpg" else {}))
    left, top, right, bottom = stored.getbbox()
    return [left, top, right - left, bottom - top], stored.size


def coco(*rows):
    """Pack rows of a file's name, its box and its declared size."""
    images = [
        {"id": n, "file_name": name, **dict(zip(("width", "height"), size, strict=False))}
        for n, (name, _, size) in enumerate(rows)
    ]
    boxes = [{"image_id": n, "category_id": 1, "bbox": row[1]} for n, row in enumerate(rows)]
    document = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "leaf"}]}
    Path("in/boxes.json").write_text(json.dumps(document))
    return make_pack(Path("in"), Path("pack"), crop=True, splits="1/0/0")


def first_digest(pack, box):
    """The digest that 0.1.0 gave a pack of one image."""
    (label,), (checksum,) = pack.manifest.splits["train"].classes, file_checksums(pack, "train")
    corners = [float(n) for n in (*box[:2], box[0] + box[2], box[1] + box[3])]
    rows = [[32, True], ["train", label, checksum, corners]]
    return hashlib.sha256("".join(map(json.dumps, rows)).encode()).hexdigest()


def as_first_release(pack, box):
    """Give a pack the manifest that 0.1.0 wrote for it, and return its digest."""
    digest = first_digest(pack, box)
    old = pack.manifest.model_copy(update={"digest": digest, "input_digest": digest})
    (pack.folder / "manifest.json").write_text(old.model_dump_json(exclude={"written_by"}))
    return digest


def assert_is_the_patch(pack, count=1):
    (crops,) = SplitImages(pack, "train").shards
    corners = crops[:, 5::27, 5::27].astype(int)
    assert len(crops) == count and np.abs(corners - [(255, 0, 0), (0, 0, 255)]).max() < 60


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_is_in_the_upright_picture(orientation, suffix):
    photograph(Path("in", name := f"a.{suffix}"), orientation)
    assert_is_the_patch(coco((name, BOX, (96, 128))))
    assert_is_the_patch(coco((name, BOX, ())))
    assert_is_the_patch(coco((name, [3 * n for n in BOX], (288, 384))))


@pytest.mark.parametrize("suffix", ["jpg", "tif", "heic"])
@pytest.mark.parametrize("orientation", range(5, 9))
def test_a_declared_size_from_before_the_turn_puts_the_box_there(orientation, suffix):
    box, size = photograph(Path("in", name := f"a.{suffix}"), orientation)
    assert_is_the_patch(coco((name, box, size)))
    assert_is_the_patch(coco((name, [n / 2 for n in box], (64, 48))))


def test_square_and_upside_down_photographs_follow_the_others():
    stored = [
        (name, *photograph(Path("in", name), orientation, size))
        for name, orientation, size in (
            ("side.jpg", 6, (96, 128)),
            ("square.jpg", 8, (96, 96)),
            ("down.jpg", 3, (160, 64)),
        )
    ]
    assert_is_the_patch(coco(*stored), 3)
    assert_is_the_patch(coco(*((name, BOX, size) for name, _, size in stored[1:])), 2)


def test_a_box_whose_frame_is_in_doubt_is_refused():
    photograph(Path("in/a.jpg"), 6)
    for box, size, reason in (
        (BOX, (100, 100), "of another shape"),
        ([100, 10, 25, 25], (), "fits only if it is turned"),
        ([10, 90, 25, 35], (128, 96), "fits only if it is turned"),
    ):
        with pytest.raises(InputError, match=reason):
            coco(("a.jpg", box, size))


def test_the_papers_boxes_stay_in_the_stored_picture():
    box, _ = photograph(Path("in/images/001.Gull/g.jpg"), 6)
    files = {"images": "001.Gull/g.jpg", "classes": "001.Gull", "image_class_labels": "1"}
    for name, text in (files | {"bounding_boxes": " ".join(map(str, box))}).items():
        Path("in", f"{name}.txt").write_text(f"1 {text}\n")
    pack = make_pack(Path("in"), Path("pack"), crop=True)
    assert_is_the_patch(pack)
    assert pack.manifest.digest == first_digest(pack, box)


@pytest.mark.parametrize(("orientation", "is_same"), [(1, True), (6, False)])
def test_a_first_releases_pack_keeps_its_digest_only_if_its_crops_were_right(orientation, is_same):
    photograph(Path("in/a.jpg"), orientation)
    old = as_first_release(coco(("a.jpg", BOX, (96, 128))), BOX)
    new = coco(("a.jpg", BOX, (96, 128))).manifest
    assert new.written_by and (new.digest == old) == is_same


@pytest.mark.parametrize(("highest", "is_same"), [(65535, True), (1023, False)])
def test_and_only_if_its_sixteen_bits_were(highest, is_same):
    Path("in").mkdir()
    ramp = np.linspace(0, highest, 38 * 38).astype(np.uint16).reshape(38, 38)
    Image.fromarray(ramp).save("in/ramp.png")
    row = ("ramp.png", [0, 0, 38, 38], (38, 38))
    old = as_first_release(coco(row), row[1])
    new = coco(row)
    assert new.manifest.written_by and (new.manifest.digest == old) == is_same
    assert SplitImages(new, "train").shards[0].max() == 255
