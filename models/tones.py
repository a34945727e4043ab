"""From a picture's own values, of any depth and colour space, to eight bits of sRGB.

Each rule looks at one picture alone, so that packing and prediction agree on it.
"""

import io
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

Levels = tuple[float, float]  # the values that become black and white

SIXTEEN_BITS: Levels = (0, 2**16)
UNIT: Levels = (0, 1)

_DEPTHS = (8, 10, 12, 14, 16)
_NARROW = 1 / 8  # of its depth's range, below which a picture would be a flat grey
_OVERSHOOT = 0.25  # of a float picture's range, as resampling or sharpening leaves it
_DIMMEST = 32  # floats that stay under this could be radiance or distance, and not 0 to 255

# Linear light in other primaries to sRGB's, by their codes in ITU-T H.273: BT.2020 and Display P3.
_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
_PQ, _HLG = 16, 18  # HDR's transfer curves, by their codes there
_HDR_WHITE = 203  # cd/m², of white paper
_KNEE = 0.8  # of white, above which HDR's highlights are compressed


def eight_bits(values: NDArray[Any], depth: int | None = None) -> tuple[NDArray[np.uint8], Levels]:
    """Scale grey, RGB or RGBA values to 0 to 255, and say which became black and white.

    `depth` is the number of bits in use, if the file states it.
    """
    has_alpha = values.shape[2:] == (4,)
    colours = values[..., :3] if has_alpha else values
    if values.dtype.kind == "f":
        colours = values = np.nan_to_num(values)
        black, white = _float_levels(colours)
    else:
        black, white = (0, 2**depth) if depth else _integer_levels(colours)
    if (black, white) == UNIT and values.dtype.kind == "f":
        scaled = values * 255 + 0.5
    else:
        scaled = (values.astype(np.float32) - black) * (256 / (white - black))
    if has_alpha:
        alpha = values[..., 3]
        scaled[..., 3] = alpha / (256 if alpha.max() >= white else _range_of(alpha.max()) / 256)
    return scaled.clip(0, 255).astype(np.uint8), (black, white)


def _integer_levels(values: NDArray[Any]) -> Levels:
    """Find the levels of black and white. Cameras put 10 to 14 bits in 16-bit files."""
    if values.min() < 0 or values.max() >= 2**16:
        raise ValueError(_unknown_range(values))
    # The very highest value marks dead or missing pixels, whatever the depth.
    low, high = int(values.min()), int(values.max(initial=0, where=values < 2**16 - 1))
    full = _range_of(high)
    if full == 2**8 and high:
        return 0, full
    if not (values % 257).any() or not (values % 256).any():  # widened from eight bits
        return SIXTEEN_BITS
    # A thermal camera uses a narrow band, far above zero.
    return (low, high + 1) if 0 < high - low < _NARROW * full else (0, full)


def _range_of(highest: int) -> int:
    return next(2**depth for depth in _DEPTHS if highest < 2**depth)


def _float_levels(values: NDArray[Any]) -> Levels:
    low, high = float(values.min()), float(values.max())
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return UNIT
    if not (values % 1).any() and low >= 0:
        return _integer_levels(values)
    if low >= -255 * _OVERSHOOT and _DIMMEST <= high <= 255 * (1 + _OVERSHOOT):
        return -0.5, 255.5
    raise ValueError(_unknown_range(values))


def _unknown_range(values: NDArray[Any]) -> str:
    kind = "floats" if values.dtype.kind == "f" else "signed or 32-bit integers"
    return f"{kind} whose range is not known, which must be scaled to 0 to 255"


def in_srgb(picture: Image.Image, info: dict[Any, Any]) -> Image.Image:
    """Convert an RGB or CMYK picture to sRGB, by the colour profile in its file's `info`."""
    if profile := info.get("icc_profile"):
        if transform := _to_srgb(profile, picture.mode):
            picture = transform.apply(picture)
    elif codes := info.get("nclx_profile"):
        primaries, curve = codes["color_primaries"], codes["transfer_characteristics"]
        if primaries in _PRIMARIES or curve in (_PQ, _HLG):
            picture = Image.fromarray(_from_video_colours(np.asarray(picture), primaries, curve))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Make a profile's transform, or None if it is damaged or for other channels."""
    with suppress(ImageCms.PyCMSError):
        # Without its cache of one pixel, a transform can be shared by threads.
        target, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(io.BytesIO(profile), target, mode, "RGB", flags=flags)
    return None


def _from_video_colours(pixels: NDArray[np.uint8], primaries: int, curve: int) -> NDArray[np.uint8]:
    """Convert to sRGB from the colours of video, which a HEIC may use."""
    light = _linear(np.arange(256) / 255, curve).astype(np.float32)[pixels]
    if curve == _HLG:  # from the scene's light to that of a display of 1,000 cd/m²
        luminance = light @ np.array([0.2627, 0.678, 0.0593], np.float32)
        light *= luminance[..., None] ** 0.2 * (1000 / _HDR_WHITE)
    if primaries in _PRIMARIES:
        light = (light @ np.array(_PRIMARIES[primaries], np.float32).T).clip(0)
    if curve in (_PQ, _HLG):
        peak = light.max(2, keepdims=True).clip(_KNEE)
        light *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal.clip(0, 1)).astype(np.uint8)


def _linear(signal: NDArray[Any], curve: int) -> NDArray[Any]:
    """Undo a transfer curve: one of ITU-R BT.2100's, or else sRGB's."""
    if curve == _PQ:
        root = signal ** (1 / 78.84375)
        share = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        return share * 10_000 / _HDR_WHITE
    if curve == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
