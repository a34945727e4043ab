"""Decoding an image file. Packing and prediction both come through here."""

import io
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps

from .boxes import Box as Box
from .boxes import Crop, Size, clipped, declares_stored, placed
from .errors import InputError
from .tones import SIXTEEN_BITS, UNIT, Levels, eight_bits, in_srgb

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]  # bytes are a file's

MIN_SIZE = 32
MAX_SIZE = 1024
MAX_PIXELS = 80_000_000
SKETCH_SIDE = 12

READABLE = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm"),
    *(".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp", ".heic", ".heif", ".hif"),
}
# Many raw files are TIFFs, of which Pillow would read the thumbnail without a word.
UNREADABLE = {
    **dict.fromkeys((".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef"), "camera raw"),
    **dict.fromkeys((".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw", ".x3f"), "camera raw"),
    ".jxl": "JPEG XL",
    ".psd": "Photoshop",
    ".svg": "SVG",
    ".tga": "TGA",
}
# Whatever a file's name says. Some of Pillow's other readers run outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_BITS, _PHOTOMETRIC, _ORIENTATION, _PLANES = 258, 262, 274, 284  # tags of TIFF and EXIF
_EXIF_TAGS = 34665
_WHITE_IS_ZERO = 0
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_DIM = 64  # the high bytes of 14 bits stay under this
_THUMBNAIL_PIXELS, _THUMBNAIL_QUALITY = 160**2, 80
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadableImage(InputError):
    """A file that cannot be decoded."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} ({reason})")
        self.reason = reason


class Original(NamedTuple):
    """A whole photograph in brief, by which its copies are found."""

    sketch: bytes  # uint8 [SKETCH_SIDE, SKETCH_SIDE, 3]
    size: Size  # upright
    encoding: str  # its format
    steps: tuple[int, ...]  # three rows of a JPEG's table for rounding brightness, or else empty
    file_size: int


class Packed(NamedTuple):
    pixels: Pixels
    original: Original
    # The box or levels that were used, where they are not the ones that the file's bytes and the
    # label file's box give at face value. A pack's digest covers them.
    adjustments: tuple[float, ...]
    has_exif: bool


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
    """Return the side at which images are kept: the papers crop 84 px from 100."""
    return round(size * 100 / 84)


def decode(source: ImageSource, side: int, name: str = "an image") -> Pixels:
    """Decode the picture that a viewer shows, and squash it to uint8 [side, side, 3].

    An error calls it `name`, if it has no path.
    """
    with _reading(source, name) as file:
        return np.asarray(_resized(_upright(file, side)[0], (side, side)))


def decode_for_pack(path: Path, side: int, crop: Crop | None = None) -> Packed:
    """Decode a file as `decode` does, cut to its box if it has one, and describe it for a pack."""
    with _reading(path, "an image") as file:
        size = file.size
        own_turn = _readers_turn(file)
        whole, levels, turn = _upright(file, None if crop else side)
        adjustments: tuple[float, ...] = () if levels in (None, SIXTEEN_BITS, UNIT) else levels
        if crop:
            box = placed(crop, whole.size, own_turn or turn)
            if box != clipped(crop.box, whole.size, turn) or (levels and _is_inverted(file)):
                adjustments += box
        picture = _resized(whole.crop(box) if crop else whole, (side, side))
        sketch = _resized(whole if crop else picture, (SKETCH_SIDE,) * 2, is_sketch=True)
        steps = tuple(getattr(file, "quantization", {}).get(0, ())[:24])
        upright = size[::-1] if turn >= 5 else size
        original = Original(
            sketch.tobytes(), upright, file.format or "", steps, path.stat().st_size
        )
        has_exif = "exif" in file.info or file.format == "TIFF"
        return Packed(np.asarray(picture), original, adjustments, has_exif)


def exif_of(source: Path | bytes) -> Image.Exif:
    """Read the EXIF at the head of a file, without decoding its picture."""
    with _opened(source) as file:
        exif = Image.Image.getexif(file)  # a PNG's own method would decode it, to look at its end
        exif.get_ifd(_EXIF_TAGS)  # which a TIFF reads only while it is open
        return exif


def box_in_shares(path: Path, crop: Crop) -> Box:
    """Place a box as a pack does, and give it in shares of the upright picture's two sides."""
    with _reading(path, "an image") as file:
        own_turn = _readers_turn(file)
        whole, _, turn = _upright(file, None)
        left, top, right, bottom = placed(crop, whole.size, own_turn or turn)
        return left / whole.width, top / whole.height, right / whole.width, bottom / whole.height


def _readers_turn(file: Image.Image) -> int | None:
    """Give the orientation that a TIFF's or HEIC's reader applies itself. Ask before loading."""
    return getattr(file, "tag_v2", {}).get(_ORIENTATION) or file.info.get("original_orientation")


def is_declared_as_stored(path: Path, frame: Size) -> bool | None:
    """Whether a label file gives a JPEG's size from before its turn. None if that does not show."""
    with suppress(Exception), Image.open(path, formats=["JPEG"]) as file:  # decoding will report it
        return declares_stored(frame, file.size[::-1], _orientation(file))
    return None


def shown(source: ImageSource, area: int) -> Image.Image:
    """Decode a picture in its own proportions, shrunk to at most so many pixels."""
    with _reading(source, "an image") as file:
        picture = _upright(file, math.isqrt(area))[0]
        scale = min(1.0, math.sqrt(area / (picture.width * picture.height)))
        size = (math.ceil(scale * picture.width), math.ceil(scale * picture.height))
        return _resized(picture, size)


def snapshot(source: ImageSource) -> ImageSource:
    """Copy an image that is in memory, so that its owner can go on to change it."""
    if isinstance(source, np.ndarray):
        return source.copy()
    if isinstance(source, Image.Image):
        with suppress(Exception):  # decoding will report it
            return _own_copy(source)
    return source


def thumbnail(source: ImageSource) -> bytes:
    return as_jpeg(shown(source, _THUMBNAIL_PIXELS), _THUMBNAIL_QUALITY)


def as_jpeg(picture: Image.Image, quality: int) -> bytes:
    """Encode a picture as a JPEG without metadata, such as where it was taken."""
    Image.fromarray(np.asarray(picture)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


@contextmanager
def _reading(source: ImageSource, name: str) -> Iterator[Image.Image]:
    path = image_name(source)
    try:
        if path and (kind := UNREADABLE.get(Path(path).suffix.lower())):
            raise ValueError(f"{kind}, which must be converted to JPEG or PNG")
        with _opened(source) as file:
            yield file
        return
    except Image.UnidentifiedImageError:
        is_empty = path and not Path(path).stat().st_size
        reason = "an empty file" if is_empty else "not in a format that can be read"
    except Image.DecompressionBombError:
        reason = _TOO_LARGE
    except ModuleNotFoundError:  # beside an ONNX export, which needs only Pillow
        reason = "not in a format that can be read; HEIC needs pillow-heif"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's readers meet damage with errors of every kind
        text = getattr(error, "strerror", None) or str(error)
        reason = "cut short" if "truncated" in text.lower() else text
    raise UnreadableImage(path or name, reason)


def _upright(file: Image.Image, side: int | None) -> tuple[Image.Image, Levels | None, int]:
    """Load a picture in eight bits, turned by its EXIF tag, with enough detail for `side`.

    Also gives the levels of a picture of more bits, and the orientation that was applied.
    """
    if file.width * file.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    # JPEG can skip detail that the resize would discard anyway. HEIC would give its thumbnail.
    if side and file.format != "HEIF":
        file.draft(None, (2 * side, 2 * side))
    picture, levels = _loaded(file)
    if (orientation := _orientation(picture)) != 1:
        with suppress(Exception):  # odd EXIF; Pillow turns the picture before it rewrites that
            ImageOps.exif_transpose(picture, in_place=True)
    return picture, levels, orientation


def _orientation(picture: Image.Image) -> int:
    with suppress(Exception):  # odd EXIF
        if (orientation := picture.getexif().get(_ORIENTATION, 1)) in range(1, 9):
            return int(orientation)
    return 1


def _resized(picture: Image.Image, size: Size, is_sketch: bool = False) -> Image.Image:
    info = picture.info
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    if picture.mode not in ("RGB", "CMYK"):
        picture = picture.convert("RGB")
    if is_sketch:
        picture = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    else:
        # A cheaper filter would change the pixels that stored models were trained on.
        picture = picture.resize(size, Image.Resampling.BICUBIC)
    picture = in_srgb(picture, info)
    picture.info = {}  # so that its profile is not applied again
    return picture


def holds_image(path: Path) -> bool:
    """Whether a file begins as an image does, whatever its name."""
    try:
        if path.is_file():  # opening a pipe would wait for ever
            _open_file(path).close()
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's readers meet other files with errors of every kind
        pass
    return False


def image_name(source: ImageSource) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _opened(source: ImageSource) -> Image.Image:
    """Open an image, or copy the caller's own, which decoding would change."""
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        return _own_copy(source)
    return _open_file(io.BytesIO(source) if isinstance(source, bytes) else source)


def _open_file(file: str | os.PathLike[str] | IO[bytes]) -> Image.Image:
    with suppress(Image.UnidentifiedImageError):
        return Image.open(file, formats=_FORMATS)
    import pillow_heif  # only now, so that a machine that only trains does not need it

    pillow_heif.register_heif_opener()
    return Image.open(file, formats=["HEIF"])


def _own_copy(source: Image.Image) -> Image.Image:
    if isinstance(source, ImageFile.ImageFile) and source.tile:
        if not source.fp:
            raise ValueError("its file was closed before it was read")
        # One that is still unread is decoded as its file would be, and so to the same pixels.
        if source.format in ("JPEG", "MPO", "PNG", "PPM", "TIFF") and not source.tell():
            return _reopened(source.fp)
    return _loaded(source)[0].copy()


def _reopened(file: IO[bytes]) -> ImageFile.ImageFile:
    file.seek(0)
    return Image.open(io.BytesIO(file.read()), formats=_FORMATS)


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype.kind == "f":
        array = np.rint(array.astype(np.float32) * 255)
    elif array.dtype == np.uint16:
        array = eight_bits(array)[0]
    is_grey = array.shape[2:] == (1,)
    return Image.fromarray((array[..., 0] if is_grey else array).astype(np.uint8))


def _loaded(file: Image.Image) -> tuple[Image.Image, Levels | None]:
    """Load a picture in eight bits. Pillow's own conversion would clip deeper values."""
    deep = np.asarray(file) if file.mode.startswith(("I", "F")) else _dim_deep_colours(file)
    if deep is None:
        file.load()
        return file, None
    is_twelve_bits = getattr(file, "tag_v2", {}).get(_BITS) == (12,)
    values, levels = eight_bits(deep, 12 if is_twelve_bits else None)
    if _is_inverted(file):
        values = 255 - values
    info = dict(file.info)
    if (clear := info.pop("transparency", None)) is not None:
        values[np.atleast_3d(deep == clear).all(2)] = 255
    picture = Image.fromarray(values)
    picture.info = info
    return picture, levels


def _is_inverted(file: Image.Image) -> bool:
    return getattr(file, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO


def _dim_deep_colours(file: Image.Image) -> NDArray[np.uint16] | None:
    """Read a 16-bit colour file's whole values, if its high bytes alone show too little.

    Pillow reads only those. Told that the bytes are in the other order, it reads the low ones.
    """
    if not isinstance(file, ImageFile.ImageFile) or not file.tile or not file.fp:
        return None
    layout = file.tile[0].args
    is_deep_ppm = file.format == "PPM" and isinstance(layout, tuple) and layout[-1] == 2**16 - 1
    is_deep_tiff = 16 in getattr(file, "tag_v2", {}).get(_BITS, ())
    if not (is_deep_ppm or is_deep_tiff or (file.format == "PNG" and ";16" in str(layout))):
        return None
    again, high = _reopened(file.fp), np.asarray(file)
    if file.mode == "CMYK" or np.ptp(high[..., :3]) > _DIM:
        return None
    is_planar = getattr(file, "tag_v2", {}).get(_PLANES) == 2
    if is_planar or not re.search(r"RGB[AX]?;16[BLN]", str(layout)) or file.tell():
        if high[..., :3].max() > _DIM:
            return None
        raise ValueError("16-bit colours that are nearly black, which must be scaled to 0 to 255")

    def swapped(args: Any) -> Any:
        if isinstance(args, tuple):
            return (swapped(args[0]), *args[1:])
        return args[:-1] + _OTHER_BYTE[args[-1]]

    again.tile = [tile._replace(args=swapped(tile.args)) for tile in again.tile]
    return high.astype(np.uint16) << 8 | np.asarray(again)
