"""Decoding an image file. Packing and prediction both come through here."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from .errors import InputError

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]  # bytes are a file's
Box = tuple[float, float, float, float]  # left, top, right, bottom, in the file's own pixels

MIN_SIZE = 32
MAX_SIZE = 1024
MAX_PIXELS = 80_000_000

READABLE = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm"),
    *(".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
# Many raw files are TIFFs, of which Pillow would read the thumbnail without a word.
UNREADABLE = {
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIC"),
    **dict.fromkeys((".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef"), "camera raw"),
    **dict.fromkeys((".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw", ".x3f"), "camera raw"),
    ".jxl": "JPEG XL",
    ".psd": "Photoshop",
    ".svg": "SVG",
    ".tga": "TGA",
}
# Whatever a file's name says. Some of Pillow's other readers run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0  # a TIFF tag, and a value of it
_THUMBNAIL_PIXELS, _THUMBNAIL_QUALITY = 160**2, 80
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableImage(InputError):
    """A file that cannot be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} ({reason})")
        self.reason = reason


def require_size(size: int) -> None:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"--size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}.")


def require_image_array(array: NDArray[Any]) -> None:
    """Refuse an array whose layout or range would have to be guessed."""
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise InputError(
            f"An image's array is [height, width] or [height, width, 1, 3 or 4], with RGB channels "
            f"last. This one is {list(array.shape)}."
        )
    if array.dtype.kind == "f" and not 0 <= array.min() <= array.max() <= 1:
        raise InputError(
            f"An image's floats run from 0 to 1, and these from {array.min():.4g} to "
            f"{array.max():.4g}. Scale them, or convert 0 to 255 with .astype('uint8')."
        )
    if array.dtype.kind != "f" and array.dtype not in (np.uint8, np.uint16):
        raise InputError(
            f"An image's array is uint8, uint16 or floats from 0 to 1, not {array.dtype}. Convert "
            "0 to 255 with .astype('uint8')."
        )


def stored_size(size: int) -> int:
    """The side at which images are kept: the papers crop 84 px from 100."""
    return round(size * 100 / 84)


def decode(
    source: ImageSource, side: int, box: Box | None = None, name: str = "an image"
) -> Pixels:
    """The picture that a viewer shows, cut to `box` and squashed to uint8 [side, side, 3].

    An error calls it `name`, if it has no path.
    """
    with _reading(source, name) as file:
        return np.asarray(_resized(file, side, box, area=None))


def shown(source: ImageSource, area: int) -> Image.Image:
    """The same picture in its own proportions, shrunk to at most so many pixels."""
    with _reading(source, "an image") as file:
        return _resized(file, math.isqrt(area), None, area)


def thumbnail(source: ImageSource) -> bytes:
    return as_jpeg(shown(source, _THUMBNAIL_PIXELS), _THUMBNAIL_QUALITY)


def as_jpeg(picture: Image.Image, quality: int) -> bytes:
    """Without metadata, such as where a photograph was taken."""
    Image.fromarray(np.asarray(picture)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


@contextmanager
def _reading(source: ImageSource, name: str) -> Iterator[Image.Image]:
    path = image_name(source)
    try:
        if path and (kind := UNREADABLE.get(Path(path).suffix.lower())):
            raise ValueError(f"{kind}, which must be converted to JPEG or PNG")
        if path and not Path(path).stat().st_size:
            raise ValueError("an empty file")
        with _opened(source) as file:
            yield file
        return
    except Image.UnidentifiedImageError:
        reason = "not in a format that can be read"
    except Image.DecompressionBombError:
        reason = _TOO_LARGE
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers meet damage with errors of every kind
        text = getattr(error, "strerror", None) or str(error)
        reason = "cut short" if "truncated" in text.lower() else text
    raise UnreadableImage(path or name, reason)


def _resized(picture: Image.Image, side: int, box: Box | None, area: int | None) -> Image.Image:
    """To a square of that side, unless it is given an `area`."""
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    profile = picture.info.get("icc_profile")
    if box is None:
        # JPEG can skip detail that the resize would discard anyway.
        picture.draft(None, (2 * side, 2 * side))
    else:
        picture = picture.crop(_clipped(box, picture))
    picture.load()
    with suppress(Exception):  # odd EXIF; Pillow turns the picture before it rewrites that
        ImageOps.exif_transpose(picture, in_place=True)
    size = (side, side)
    if area:
        scale = min(1.0, math.sqrt(area / (picture.width * picture.height)))
        size = (math.ceil(scale * picture.width), math.ceil(scale * picture.height))
    picture = _opaque(picture).resize(size, Image.Resampling.BICUBIC)
    if profile and (transform := _to_srgb(profile, picture.mode)):
        picture = transform.apply(picture)
    return picture.convert("RGB")


def holds_image(path: Path) -> bool:
    """Whether a file begins as an image does, whatever its name."""
    try:
        if path.is_file():  # opening a pipe would wait for ever
            Image.open(path, formats=_FORMATS).close()
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's readers meet other files with errors of every kind
        pass
    return False


def image_name(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _opened(source: ImageSource) -> Image.Image:
    """Never the caller's own image, which decoding would change."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if not isinstance(source, Image.Image):
        return Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS
        )
    if isinstance(source, ImageFile.ImageFile) and source.tile and not source.fp:
        raise ValueError("its file was closed before it was read")
    # A JPEG that is still unread gets the shortcut that its file would, and so the same pixels.
    if isinstance(source, JpegImageFile) and source.tile and source.fp:
        return Image.open(source.fp)
    return source.copy()


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype.kind == "f":
        array = np.rint(array.astype(np.float32) * 255)
    elif array.dtype == np.uint16:
        array = array >> 8
    is_grey = array.shape[2:] == (1,)
    return Image.fromarray((array[..., 0] if is_grey else array).astype(np.uint8))


def _clipped(box: Box, image: Image.Image) -> tuple[int, int, int, int]:
    left, top = max(0, math.floor(box[0])), max(0, math.floor(box[1]))
    right, bottom = min(image.width, math.ceil(box[2])), min(image.height, math.ceil(box[3]))
    if left >= right or top >= bottom:
        raise ValueError("its bounding box lies outside it")
    return left, top, right, bottom


def _opaque(picture: Image.Image) -> Image.Image:
    """As RGB or CMYK, of eight bits."""
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bits(picture)
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode in ("RGB", "CMYK") else picture.convert("RGB")


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys instead of scaling them."""
    deep, tags = np.asarray(picture), getattr(picture, "tag_v2", {})
    if picture.mode == "I" and tags:
        raise ValueError("signed or 32-bit integers, whose range is not known")
    values = np.nan_to_num(deep * 255 + 0.5 if picture.mode == "F" else deep >> 8).clip(0, 255)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        values = 255 - values
    if "transparency" in picture.info:
        values[deep == picture.info["transparency"]] = 255
    return Image.fromarray(values.astype(np.uint8))


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or for other channels, which a viewer ignores too."""
    with suppress(ImageCms.PyCMSError):
        # Without its cache of one pixel, a transform can be shared by threads.
        target, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(io.BytesIO(profile), target, mode, "RGB", flags=flags)
    return None
