"""Decoding an image file. Packing and prediction both come through here."""

import io
import math
import os

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from .errors import InputError

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | bytes | Image.Image  # bytes are a file's
Box = tuple[float, float, float, float]  # left, top, right, bottom, in the file's own pixels

MIN_SIZE = 32
MAX_SIZE = 1024


class UnreadableImage(InputError):
    """A file that cannot be decoded."""


def require_size(size: int) -> None:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"--size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}.")


def stored_size(size: int) -> int:
    """The side at which images are kept: the papers crop 84 px from 100."""
    return round(size * 100 / 84)


def decode(
    source: ImageSource, side: int, box: Box | None = None, name: str = "an image"
) -> Pixels:
    """The picture that a viewer shows, cut to `box` and squashed to uint8 [side, side, 3].

    An error calls it `name`, if it has no path.
    """
    name = image_name(source) or name
    try:
        with _opened(source) as file:
            picture: Image.Image = file
            if box is None:
                # JPEG can skip detail that the resize would discard anyway.
                file.draft(None, (2 * side, 2 * side))
            else:
                picture = file.crop(_clipped(box, file))
            ImageOps.exif_transpose(picture, in_place=True)
            return np.asarray(_rgb(picture).resize((side, side), Image.Resampling.BICUBIC))
    except Image.UnidentifiedImageError:
        raise UnreadableImage(f"{name} (not an image that can be read)") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImage(f"{name} ({error})") from None


def image_name(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _opened(source: ImageSource) -> Image.Image:
    """Never the caller's own image, which decoding would change."""
    if not isinstance(source, Image.Image):
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    if isinstance(source, ImageFile.ImageFile) and source.tile and not source.fp:
        raise ValueError("its file was closed before it was read")
    # A JPEG that is still unread gets the shortcut that its file would, and so the same pixels.
    if isinstance(source, JpegImageFile) and source.tile and source.fp:
        return Image.open(source.fp)
    return source.copy()


def _clipped(box: Box, image: Image.Image) -> tuple[int, int, int, int]:
    left, top = max(0, math.floor(box[0])), max(0, math.floor(box[1]))
    right, bottom = min(image.width, math.ceil(box[2])), min(image.height, math.ceil(box[3]))
    if left >= right or top >= bottom:
        raise ValueError("its bounding box lies outside it")
    return left, top, right, bottom


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")
