from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from fewsweep.models.boxes import Crop
from fewsweep.models.images import UnreadableImage, decode, decode_for_pack, stored_size


def halves():
    picture = Image.new("RGB", (40, 40), "red")
    picture.paste("blue", (20, 0, 40, 40))
    return picture


def test_stored_sizes():
    assert [stored_size(size) for size in (32, 40, 84)] == [38, 48, 100]


@pytest.mark.parametrize(
    ("picture", "file", "colour"),
    [
        (Image.new("L", (9, 5), 70), "grey.png", (70, 70, 70)),
        (Image.new("RGBA", (9, 5), (0, 0, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("CMYK", (9, 5), (255, 0, 0, 0)), "cyan.tiff", (0, 255, 255)),
        (Image.new("I;16", (9, 5), 0x8000), "deep.png", (128, 128, 128)),
        (Image.new("RGB", (9, 5), "red").convert("P"), "palette.gif", (255, 0, 0)),
        (Image.new("1", (9, 5), 1), "bits.png", (255, 255, 255)),
        (Image.new("LA", (9, 5), (0, 102)), "faint.png", (153, 153, 153)),
        (Image.new("RGBA", (9, 5), (255, 0, 0, 51)), "pink.tiff", (255, 204, 204)),
        (Image.new("CMYK", (9, 5), (255, 0, 0, 0)), "cyan.JPG", (0, 255, 255)),
        (Image.new("I;16", (9, 5), 0x4000), "deep.TIF", (64, 64, 64)),
        (Image.new("I;16B", (9, 5), 0x4000), "big-endian.tiff", (64, 64, 64)),
        (Image.new("I;16", (9, 5), 0x4000), "deep.pgm", (64, 64, 64)),
        (Image.new("F", (9, 5), 0.2), "float.tiff", (51, 51, 51)),
    ],
)
def test_every_mode_gives_what_a_viewer_shows(tmp_path, picture, file, colour):
    picture.save(tmp_path / file)
    assert np.array_equal(decode(tmp_path / file, 4), np.full((4, 4, 3), colour))


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(orientation, suffix):
    upright = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (0, 0, 0)]], np.uint8)
    flips = [np.s_[:], np.s_[:, ::-1], np.s_[::-1, ::-1], np.s_[::-1]]
    stored = upright[flips[(orientation - 1) % 4]]
    stored = stored.swapaxes(0, 1) if orientation > 4 else stored
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored.repeat(32, 0).repeat(48, 1)).save(f"a.{suffix}", exif=exif)
    assert np.abs(decode(f"a.{suffix}", 10)[::9, ::9].astype(int) - upright).max() < 20


def test_the_contents_and_not_the_name_give_the_format():
    halves().save("png.jpg", "PNG")
    halves().save("lossless.webp", lossless=True)
    for file in ("png.jpg", "lossless.webp"):
        assert np.array_equal(decode(file, 40), halves())


def test_a_transparent_colour_of_a_palette_is_white():
    halves().convert("P").save("a.png", transparency=halves().convert("P").getpixel((0, 0)))
    assert decode("a.png", 40)[0, ::39].tolist() == [[255, 255, 255], [0, 0, 255]]


def test_a_colour_profile_is_applied_unless_it_is_damaged():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    for profile, colour in ((srgb, 0), (swapped, 2), (b"damaged", 0)):
        Image.new("RGB", (9, 5), "red").save("a.png", icc_profile=profile)
        assert np.abs(decode("a.png", 4) - 255 * np.eye(3)[colour]).max() < 3


def test_a_camera_file_of_fifty_megapixels():
    exif = Image.Exif()
    exif[0x0112] = 6
    halves().resize((8688, 5792), Image.Resampling.NEAREST).save("camera.JPG", exif=exif)
    ends = decode("camera.JPG", 100)[::99, 50].astype(int)
    assert np.abs(ends - [(255, 0, 0), (0, 0, 255)]).max() < 5


@pytest.mark.parametrize("side", [9000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    Path("huge.ppm").write_bytes(b"P6 %d %d 255 " % (side, side))
    with pytest.raises(UnreadableImage, match="limit of 80 megapixels"):
        decode("huge.ppm", 4)


def test_a_raw_files_thumbnail_is_not_taken_for_the_picture():
    halves().save("shot.NEF", "TIFF")
    with pytest.raises(UnreadableImage, match="camera raw"):
        decode("shot.NEF", 4)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tiff", "gif", "bmp"])
@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_short_is_unreadable(suffix):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := Path(f"a.{suffix}"))
    whole = path.read_bytes()
    for length in (0, 5, 30, len(whole) // 2, len(whole) * 9 // 10):
        path.write_bytes(whole[:length])
        with pytest.raises(UnreadableImage):
            decode(path, 8)


def test_a_box_past_the_edge_is_clipped(tmp_path):
    halves().save(tmp_path / "a.png")
    assert (
        decode_for_pack(tmp_path / "a.png", 4, Crop((20, -5, 60, 70))).pixels == (0, 0, 255)
    ).all()
    with pytest.raises(UnreadableImage, match="outside"):
        decode_for_pack(tmp_path / "a.png", 4, Crop((50, 50, 60, 60)))


def test_odd_exif_spoils_no_photograph():
    text_for_a_number = b"\x01\x1a\x00\x02\x00\x00\x00\x0372\x00\x00"
    turned = b"\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00"
    tiff = b"MM\x00*\x00\x00\x00\x08\x00\x02" + turned + text_for_a_number + bytes(4)
    for exif, corner in ((tiff, (255, 0, 0)), (b"not a header", (0, 0, 255))):
        halves().save("a.jpg", exif=b"Exif\0\0" + exif, dpi=(72, 72))
        assert np.abs(decode("a.jpg", 10)[0, -1].astype(int) - corner).max() < 20


def test_deep_greys_that_are_inverted_transparent_or_of_no_known_range():
    Image.new("I;16", (9, 5), 0x0300).save("a.png", transparency=0x0300)
    assert (decode("a.png", 4) == 255).all()
    Image.new("I;16", (9, 5), 0x0300).save("a.tif")
    black_is_zero = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01"
    data = Path("a.tif").read_bytes().replace(black_is_zero, black_is_zero[:-1] + b"\x00")
    assert (decode(data, 4) == 252).all()
    Image.new("I", (9, 5), 100_000).save("a.tif")
    with pytest.raises(UnreadableImage, match="32-bit"):
        decode("a.tif", 4)
