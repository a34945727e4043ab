"""Pictures of more than eight bits, and HEIC."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from fewsweep.models.images import UnreadableImage, decode, holds_image

COLOURS = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
GREY = COLOURS[..., 0]


def assert_shows(source, expected, tolerance=0):
    found = decode(source, 32).astype(int)
    assert np.abs(found - np.atleast_3d(expected)).max() <= tolerance


def in_bits(values, bits):
    return np.rint(values / 255 * (2**bits - 1)).astype(np.uint16)


def write_png(path, values):
    """Pillow cannot write 16-bit colours."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    kind = {2: 4, 3: 2, 4: 6}[values.shape[2]]
    header = b"IHDR" + struct.pack(">IIBBBBB", 32, 32, 16, kind, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = map(chunk, (header, b"IDAT" + rows, b"IEND"))
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def write_tiff(path, values, order="<", is_deflated=False):
    data = values.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if is_deflated else data
    tags = {256: 32, 257: 32, 258: 16, 259: 8 if is_deflated else 1, 262: 2, 273: 8}
    tags |= {277: 3, 278: 32, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHxx", tag, 3, 1, n) for tag, n in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    Path(path).write_bytes(start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_few_bits_in_sixteen_keep_their_contrast(bits, suffix):
    values = in_bits(GREY, bits)
    Image.fromarray(values).save(path := f"a.{suffix}")
    with Image.open(path) as unread:
        for source in (path, unread, values, Image.fromarray(values)):
            assert_shows(source, GREY)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "write",
    [
        write_png,
        write_tiff,
        lambda path, values: write_tiff(path, values, ">"),
        lambda path, values: write_tiff(path, values, ">", is_deflated=True),
        lambda path, values: write_png(path, np.dstack([values, np.full((32, 32), 65535)])),
    ],
)
def test_few_bits_in_sixteen_of_colour(bits, write):
    write("a", values := in_bits(COLOURS, bits))
    with Image.open("a") as unread:
        for source in ("a", unread, values):
            assert_shows(source, COLOURS)


def test_dim_colours_whose_low_bytes_cannot_be_read_are_refused():
    values = in_bits(COLOURS, 10)
    write_png("alpha.png", values[..., :2])
    Path("a.ppm").write_bytes(b"P6 32 32 65535 " + values.astype(">u2").tobytes())
    for path in ("alpha.png", "a.ppm"):
        with pytest.raises(UnreadableImage, match="nearly black"):
            decode(path, 32)


def test_dark_pictures_hot_pixels_and_narrow_bands():
    dark = GREY // 8
    for factor in (1, 256, 257):
        assert_shows(dark * np.uint16(factor), dark)
    hot, white = in_bits(GREY, 12), GREY.copy()
    hot[3, 3], white[3, 3] = 65535, 255
    assert_shows(hot, white)
    assert_shows(29_000 + in_bits(GREY, 10), GREY, 1)


@pytest.mark.parametrize(
    ("kind", "scale"),
    [
        ("int32", 1),
        ("int32", 16),
        ("int32", 257),
        *(("float32", n) for n in (1 / 255, 1, 0.999, 16)),
    ],
)
def test_modes_i_and_f(kind, scale):
    picture = Image.fromarray((GREY * float(scale)).astype(kind))
    picture.save("a.tif")
    assert_shows(picture, GREY)
    assert_shows("a.tif", GREY)


@pytest.mark.parametrize(
    "values",
    [
        GREY.astype("int32") - 128,
        GREY.astype("int32") << 16,
        GREY.astype("float32") / 127.5 - 1,
        GREY.astype("float32") / 40,
        GREY.astype("float32") * 10.5,
    ],
)
def test_values_of_no_known_range_are_refused(values):
    Image.fromarray(values).save("a.tif")
    for source in ("a.tif", Image.fromarray(values)):
        with pytest.raises(UnreadableImage, match="range is not known"):
            decode(source, 32)


def write_heic(values, **options):
    mode = "RGB" if values.dtype == np.uint8 else "RGB;16"
    heif = pillow_heif.from_bytes(mode, values.shape[1::-1], values.tobytes())
    heif.save("a.heic", quality=95, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_is_turned_once(orientation):
    upright = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (0, 0, 0)]], np.uint8)
    stored = upright[
        [np.s_[:], np.s_[:, ::-1], np.s_[::-1, ::-1], np.s_[::-1]][orientation % 4 - 1]
    ]
    stored = stored.swapaxes(0, 1) if orientation > 4 else stored
    exif = Image.Exif()
    exif[0x0112] = orientation
    write_heic(stored.repeat(32, 0).repeat(48, 1), exif=exif.tobytes())
    assert holds_image(Path("a.heic"))
    with Image.open("a.heic") as opened:
        for source in ("a.heic", Path("a.heic").read_bytes(), opened):
            assert np.abs(decode(source, 10)[::9, ::9].astype(int) - upright).max() < 20


def test_heic_with_a_colour_profile_or_cut_short():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    write_heic(np.full((64, 64, 3), (200, 90, 30), np.uint8), icc_profile=swapped)
    assert_shows("a.heic", np.full((32, 32, 3), (30, 90, 200)), 3)
    whole = Path("a.heic").read_bytes()
    for length in (30, len(whole) // 2, len(whole) - 20):
        with pytest.raises(UnreadableImage):
            decode(whole[:length], 8)


@pytest.mark.parametrize(
    ("primaries", "curve", "signal", "shown"),
    [
        (1, 13, (0.8, 0.4, 0.2), (204, 102, 51)),
        (12, 13, (0.9175, 0.2003, 0.1386), (255, 0, 0)),  # sRGB's red in Display P3
        (9, 16, (0.38, 0.38, 0.38), (100, 100, 100)),  # a grey card of 26 cd/m², in PQ
        (9, 18, (0.38, 0.38, 0.38), (100, 100, 100)),  # and in HLG
        (9, 16, (0.58, 0.58, 0.58), (250, 250, 250)),  # white paper
        (9, 18, (0.75, 0.75, 0.75), (250, 250, 250)),
    ],
)
def test_heic_of_ten_bits_in_wide_or_hdr_colours(primaries, curve, signal, shown):
    values = np.full((64, 64, 3), np.multiply(signal, 65535), np.uint16)
    codes = {"color_primaries": primaries, "transfer_characteristics": curve}
    write_heic(values, matrix_coefficients=6, full_range_flag=1, **codes)
    assert pillow_heif.open_heif("a.heic").info["bit_depth"] == 10
    assert_shows("a.heic", np.full((32, 32, 3), shown), 6)


def test_the_heic_library_is_loaded_only_for_heic():
    Image.fromarray(COLOURS).save("a.jpg")
    code = "import sys, fewsweep.models.images as i; i.decode('a.jpg', 8); print(*sys.modules)"
    assert b"heif" not in subprocess.check_output([sys.executable, "-c", code])
