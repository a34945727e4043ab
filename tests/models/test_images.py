import numpy as np
import pytest
from PIL import Image

from fewsweep.models.images import UnreadableImage, decode, stored_size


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
    ],
)
def test_every_mode_gives_what_a_viewer_shows(tmp_path, picture, file, colour):
    picture.save(tmp_path / file)
    assert np.array_equal(decode(tmp_path / file, 4), np.full((4, 4, 3), colour))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    halves().save(tmp_path / "turned.png", exif=exif)
    pixels = decode(tmp_path / "turned.png", 10)
    assert (pixels[0] == (255, 0, 0)).all() and (pixels[-1] == (0, 0, 255)).all()


def test_a_box_past_the_edge_is_clipped(tmp_path):
    halves().save(tmp_path / "a.png")
    assert (decode(tmp_path / "a.png", 4, (20, -5, 60, 70)) == (0, 0, 255)).all()
    with pytest.raises(UnreadableImage, match="outside"):
        decode(tmp_path / "a.png", 4, (50, 50, 60, 60))
