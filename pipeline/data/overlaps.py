"""Finding the pictures of a class that show one view: crops of a photograph, or a burst's frames.

Colours and outlines give each picture a few candidates. Such a pair is aligned, coarsely among all
shifts and a few scales, and then finely. It shows one view if its fine detail then agrees.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...models.images import Pixels

Values = NDArray[np.floating[Any]]
Sets = NDArray[np.intp]  # a number for each picture, which those of one set share

_SIDE, _COARSE = 48, 16  # of the grey pictures that are compared, and of the search among shifts
_LEVELS = 6  # of each of red, green and blue, in a histogram
_BINS = (np.arange(256) * _LEVELS // 256).astype(np.float32)
_PLACES = np.array([_LEVELS**2, _LEVELS, 1], np.float32)
_CANDIDATES, _BLOCK = 2, 128
_SCALES = np.array([*product((1, 0.82, 0.67), repeat=2)], np.float32)  # in y and x
_STEPS = ((_COARSE, 2), (24, 2))  # of the fine alignment, at each side
# Correlations. They were chosen on other classes than those that the manual gives figures for.
_LEAST_COLOURS, _LEAST_OUTLINE, _LEAST_COARSE, _LEAST_AGREEMENT = 0.93, 0.6, 0.45, 0.75
_LEAST_OVERLAP = 0.3


def join(sets: Sets, one: int, other: int) -> None:
    sets[sets == sets[other]] = sets[one]


def join_overlapping(sets: Sets, pictures: Sequence[Pixels]) -> None:
    """Join the sets of any pictures that show one view."""
    if len(set(sets)) < 2:
        return
    greys, colours = np.array([*map(_grey, pictures)]), np.array([*map(_colours, pictures)])
    outlines = _unit(_detail(_shrunk(greys, _COARSE)))
    tried: set[tuple[int, int]] = set()
    # A burst's closest frames crowd out the others, so sets that have grown are paired again.
    while True:
        near = {*_nearest(colours, sets, _LEAST_COLOURS), *_nearest(outlines, sets, _LEAST_OUTLINE)}
        pairs, before = np.array(sorted(near - tried)), sets.copy()
        tried |= near
        for start in range(0, len(pairs), _BLOCK):
            block = pairs[start : start + _BLOCK]
            for one, other in block[_agreement(greys[block]) >= _LEAST_AGREEMENT]:
                join(sets, one, other)
        if np.array_equal(sets, before):
            return


def _grey(picture: Pixels) -> Values:
    height, width, _ = picture.shape
    total = picture[..., 0].astype(np.uint16) + picture[..., 1] + picture[..., 2]
    return _resizer(_SIDE, height) @ total.astype(np.float32) @ _resizer(_SIDE, width).T / 3


def _colours(picture: Pixels) -> Values:
    """Give the roots of the shares of a picture's colours, which a crop changes little."""
    step = max(1, len(picture) // 32)
    bins = _BINS.take(picture[::step, ::step]).reshape(-1, 3) @ _PLACES
    shares = np.bincount(bins.astype(np.intp), minlength=_LEVELS**3) / len(bins)
    return np.sqrt(shares, dtype=np.float32)


def _nearest(rows: Values, sets: Sets, least: float) -> Iterator[tuple[int, int]]:
    """Pair each set with the few nearest rows of other sets, if their cosine is `least` or more."""
    near = defaultdict(list)
    for start in range(0, len(rows), _BLOCK):
        cosines = rows[start : start + _BLOCK] @ rows.T
        cosines[sets[start : start + _BLOCK, None] == sets] = -1
        for row in np.flatnonzero(cosines.max(1) >= least).tolist():
            for other in np.argpartition(-cosines[row], _CANDIDATES - 1)[:_CANDIDATES].tolist():
                near[sets[start + row]].append((cosines[row, other], start + row, other))
    for pairs in near.values():
        best = sorted(pairs)[-_CANDIDATES:]
        yield from ((min(a, b), max(a, b)) for cosine, a, b in best if cosine >= least)


def _agreement(pairs: Values) -> Values:
    """Align each pair of [pairs, 2, side, side], and return the correlation of their detail."""
    fit, is_swapped, scale, shift = _coarse_fit(pairs)
    found, near = np.zeros(len(pairs)), np.flatnonzero(fit >= _LEAST_COARSE)
    if not len(near):
        return found
    whole, part = pairs[near, is_swapped[near]], pairs[near, 1 - is_swapped[near]]
    warp = np.stack([scale[near], shift[near]], 1)
    for side, steps in _STEPS:
        small = _shrunk(whole, side), _shrunk(part, side)
        for _ in range(steps):
            warp += _step(*small, warp)
    seen, inside = _warped(whole, warp)
    overlap = inside.mean((1, 2)) * np.minimum(warp[:, 0].prod(1), 1)
    # The middle must also agree by itself, or specimens on one backdrop would pass for each other.
    weights = np.stack([inside, inside * np.outer(*[np.cos(np.pi * _axis(_SIDE))] * 2)])
    correlation = np.vecdot(_unit(_detail(seen) * weights), _unit(_detail(part) * weights)).min(0)
    found[near] = correlation * (overlap >= _LEAST_OVERLAP)
    return found


def _coarse_fit(pairs: Values) -> tuple[Values, NDArray[np.intp], Values, Values]:
    """Find each pair's best correlation, which of the two shows more, and the scale and shift."""
    zooms = _sampler(_SCALES, np.zeros_like(_SCALES), _COARSE, _SIDE)
    views = _detail(zooms[:, 0] @ pairs[:, :, None] @ zooms[:, 1].mT)
    spectra = np.fft.rfft2(_unit(views).reshape(views.shape))
    fits = np.fft.irfft2(spectra * spectra[:, ::-1, :1].conj()).reshape(len(pairs), -1)
    is_swapped, view, *place = np.unravel_index(fits.argmax(1), views.shape[1:])
    shift = (np.stack(place, 1) / _COARSE + 0.5) % 1 - 0.5
    return fits.max(1), is_swapped, _SCALES[view], (shift * _SCALES[view]).astype(np.float32)


def _step(whole: Values, part: Values, warp: Values) -> Values:
    """Take one step of Lucas and Kanade's alignment, at equal brightness and contrast.

    A warp is [2, 2]: the scale in y and x, and then the shift, on axes from -0.5 to 0.5.
    """
    side = whole.shape[-1]
    seen, inside = _warped(whole, warp)
    seen, part = (
        _unit(each - _blurred(each, side / 6)).reshape(whole.shape) for each in (seen, part)
    )
    dy, dx = np.gradient((seen + part) * (side / 2), axis=(1, 2))
    axis = _axis(side)
    slopes = np.stack([dy * axis[:, None], dx * axis, dy, dx], 1) * inside[:, None]
    slopes = slopes.reshape(len(whole), 4, -1)
    normal = slopes @ slopes.mT + 1e-3 * np.eye(4)
    step = np.linalg.solve(normal, slopes @ (part - seen).reshape(len(whole), -1, 1))
    return step.reshape(-1, 2, 2).clip(-0.1, 0.1) * warp[:, :1]


def _warped(whole: Values, warp: Values) -> tuple[Values, NDArray[np.bool]]:
    """Return what the warp sees of `whole`, and a mask of where that lies inside the picture."""
    side = whole.shape[-1]
    sampler = _sampler(warp[:, 0], warp[:, 1], side, side)
    inside = np.abs(warp[:, 0, :, None] * _axis(side) + warp[:, 1, :, None]) < 0.5
    return sampler[:, 0] @ whole @ sampler[:, 1].mT, inside[:, 0, :, None] & inside[:, 1, None]


def _sampler(scale: Values, shift: Values, count: int, side: int) -> Values:
    """Make the matrices [..., count, side] that resample one axis of a picture."""
    centres = (scale[..., None] * _axis(count) + shift[..., None]).clip(-0.5, 0.5)
    reach = np.maximum(scale / count, 1 / side)[..., None, None]
    weights = np.maximum(1 - np.abs(centres[..., None] - _axis(side)) / reach, 0)
    return weights / weights.sum(-1, keepdims=True)


def _shrunk(pictures: Values, side: int) -> Values:
    return _resizer(side, _SIDE) @ pictures @ _resizer(side, _SIDE).T


@cache
def _resizer(count: int, side: int) -> Values:
    return _sampler(np.array(1, np.float32), np.array(0, np.float32), count, side)


def _detail(pictures: Values) -> Values:
    """Find the edges, and even out their strength so that a shared outline does not decide."""
    edges = _blurred(pictures, 0.6) - _blurred(pictures, 1.6)
    return edges / (_blurred(np.abs(edges), 2) + 2)


def _blurred(pictures: Values, sigma: float) -> Values:
    blur = _blur(pictures.shape[-1], sigma)
    return blur @ pictures @ blur.T


@cache
def _blur(side: int, sigma: float) -> Values:
    distances = np.subtract.outer(*[np.arange(side, dtype=np.float32)] * 2) / sigma
    weights = np.exp(-np.square(distances) / 2) * (np.abs(distances) < 4)
    return weights / weights.sum(1, keepdims=True)


def _axis(side: int) -> Values:
    return (np.arange(side, dtype=np.float32) + 0.5) / side - 0.5


def _unit(pictures: Values) -> Values:
    """Flatten each picture, and scale it to a length of 1 unless it is blank."""
    rows = pictures.reshape(*pictures.shape[:-2], -1)
    return rows / (np.sqrt(np.vecdot(rows, rows))[..., None] + 0.1)
