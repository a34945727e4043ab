"""Placing a bounding box on a photograph that may be stored on its side, or at another size."""

import math
from typing import NamedTuple

Box = tuple[float, float, float, float]  # left, top, right, bottom
Size = tuple[int, int]  # width, height
PixelBox = tuple[int, int, int, int]

_OVERHANG = 1.02  # boxes often run a little past the edge


class Crop(NamedTuple):
    box: Box
    frame: Size | None = None  # the size that the label file declares for the image
    as_stored: bool = False  # whether it ignores the EXIF turn, where `frame` cannot tell


def declares_stored(frame: Size | None, upright: Size, orientation: int) -> bool | None:
    """Whether `frame` has the shape of the stored picture or the upright one. None if of both."""
    if frame is None or orientation < 5:
        return None
    as_upright, as_stored = _misfit(frame, upright), _misfit(frame, upright[::-1])
    return None if as_upright == as_stored else as_stored < as_upright


def placed(crop: Crop, upright: Size, orientation: int) -> PixelBox:
    """Find a crop's box in the upright picture, whose file has that EXIF orientation."""
    as_stored = declares_stored(crop.frame, upright, orientation)
    if as_stored is None:
        as_stored = crop.as_stored
    width, height = size = upright[::-1] if as_stored and orientation >= 5 else upright
    left, top, right, bottom = crop.box
    if crop.frame and _misfit(crop.frame, size) > 0.01 + 1 / min(*crop.frame, *size):
        raise ValueError("the label file gives it a width and height of another shape")
    if crop.frame and math.dist(crop.frame, size) > 1.5:
        x, y = width / crop.frame[0], height / crop.frame[1]
        left, top, right, bottom = left * x, top * y, right * x, bottom * y
    overhangs = right > _OVERHANG * width or bottom > _OVERHANG * height
    is_papers = as_stored and not crop.frame
    if orientation >= 5 and overhangs and right <= height and bottom <= width and not is_papers:
        raise ValueError(
            "its box fits only if it is turned: the label file must give the width and height "
            "in which the box was drawn"
        )
    box = clipped((left, top, right, bottom), upright, orientation if as_stored else 1)
    if box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError("its bounding box lies outside it")
    return box


def clipped(box: Box, upright: Size, orientation: int) -> PixelBox:
    """Turn a box of the stored picture by an EXIF orientation, and cut it to whole pixels."""
    left, top, right, bottom = (box[1], box[0], box[3], box[2]) if orientation >= 5 else box
    width, height = upright
    left, top = max(0, math.floor(left)), max(0, math.floor(top))
    right, bottom = min(width, math.ceil(right)), min(height, math.ceil(bottom))
    if orientation in (2, 3, 6, 7):
        left, right = width - right, width - left
    if orientation in (3, 4, 7, 8):
        top, bottom = height - bottom, height - top
    return left, top, right, bottom


def _misfit(frame: Size, size: Size) -> float:
    """Measure the share by which two sizes' proportions differ."""
    ours, theirs = frame[0] * size[1], frame[1] * size[0]
    return abs(ours - theirs) / max(ours, theirs)
