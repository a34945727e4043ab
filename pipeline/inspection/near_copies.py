"""Images that are one photograph: resized, cropped a little, or saved again.

Embeddings find each image's few candidates, but rate two photographs of one bird as highly as two
copies. So the pixels decide: the pair is aligned, and their fine detail must agree.
"""

import itertools

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F

from ..data.names import SPLITS
from ..data.pack import Pack, shard_pixels

SIDE = 64  # of the grey pictures that are compared
_CANDIDATES = 2  # for each image, by embedding; and one more by its pixels
_BLOCK = 256
_COARSE, _MARGINS = 12, (0.0, 0.07, 0.14, 0.21)  # of the search among crops
_LEAST_COARSE, _LEAST_AGREEMENT = 0.8, 0.8  # correlations
_LEAST_OVERLAP = 0.5
_STEPS = ((16, 3), (32, 3), (SIDE, 1))  # of Gauss-Newton, at each side


def grey_pictures(pack: Pack) -> Tensor:
    """Shrink the pack's images to uint8 [images, SIDE, SIDE], in the order of its splits."""
    shards = (shard for split in SPLITS for shard in pack.manifest.splits[split].shards)
    found = []
    for pixels in (torch.tensor(shard_pixels(pack, shard)) for shard in shards):
        small = F.interpolate(pixels.permute(0, 3, 1, 2), SIDE, mode="bilinear", antialias=True)
        found.append(small.float().mean(1).round().byte())
    return torch.cat(found)


def near_copies(embeddings: Tensor, pictures: Tensor) -> list[list[int]]:
    """Find the sets of images that are one photograph. An image is given by its place."""
    outlines = torch.cat([_unit(_shrunk(p[:, None].float(), 8)) for p in pictures.split(_BLOCK)])
    features = F.normalize(embeddings - embeddings.mean(0))
    pairs = torch.cat([_nearest(features, _CANDIDATES), _nearest(outlines, 1)])
    blocks = pairs.sort().values.unique(dim=0).split(_BLOCK) if len(pairs) else ()
    same = [b[agreement(pictures[b[:, 0]], pictures[b[:, 1]]) >= _LEAST_AGREEMENT] for b in blocks]
    edges = torch.cat([*same, pairs[:0]]).numpy()
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(pictures),) * 2)
    sets: dict[int, list[int]] = {}
    groups = connected_components(graph, directed=False)[1]
    for place in np.unique(edges).tolist():
        sets.setdefault(groups[place], []).append(place)
    return list(sets.values())


def _nearest(features: Tensor, count: int) -> Tensor:
    """Pair each row with its `count` nearest others, as [rows × count, 2]."""
    found = []
    for rows in torch.arange(len(features)).split(_BLOCK):
        cosines = (features[rows] @ features.T).scatter_(1, rows[:, None], -2)
        others = cosines.topk(min(count, len(features) - 1)).indices
        found.append(torch.stack([rows[:, None].expand_as(others), others], 2).flatten(0, 1))
    return torch.cat(found)


def agreement(ours: Tensor, theirs: Tensor) -> Tensor:
    """Align each pair of pictures, and return the correlation of their detail."""
    ours, theirs = ours[:, None].float(), theirs[:, None].float()
    (fit, crop), (other_fit, other_crop) = _best_crop(ours, theirs), _best_crop(theirs, ours)
    swap = other_fit > fit
    is_near, found = torch.maximum(fit, other_fit) >= _LEAST_COARSE, torch.zeros(len(ours))
    if not is_near.any():
        return found
    whole = torch.where(swap[:, None, None, None], theirs, ours)[is_near]
    part = torch.where(swap[:, None, None, None], ours, theirs)[is_near]
    warp = torch.where(swap[:, None], other_crop, crop)[is_near]
    for side, steps in _STEPS:
        small = _shrunk(whole, side), _shrunk(part, side)
        for _ in range(steps):
            warp = warp + _step(*small, warp)
    seen, inside = _warped(whole, warp)
    overlap = torch.minimum(inside.mean((1, 2, 3)), warp[:, 0] * warp[:, 1])
    correlation = (_unit(_detail(seen) * inside) * _unit(_detail(part) * inside)).sum(1)
    found[is_near] = correlation * (overlap >= _LEAST_OVERLAP)
    return found


def _best_crop(whole: Tensor, part: Tensor) -> tuple[Tensor, Tensor]:
    """Find the crop of `whole` that is most like `part`, and return its correlation and warp.

    A warp is the scale in x and y, and then the shift, on axes from -1 to 1.
    """
    start, end = torch.tensor([*itertools.product(_MARGINS, _MARGINS)]).T
    length = 1 - start - end
    centres = start[:, None] + length[:, None] * (torch.arange(_COARSE) + 0.5) / _COARSE
    distances = (torch.arange(SIDE) + 0.5) / SIDE - centres[:, :, None]
    weights = (1 - distances.abs() * _COARSE / length[:, None, None]).clamp(0)
    cut = (weights / weights.sum(2, keepdim=True)).flatten(0, 1)  # [cuts × _COARSE, SIDE]
    target = _unit(cut[:_COARSE] @ part @ cut[:_COARSE].T).view(-1, 1, _COARSE, 1, _COARSE)
    centred = whole - whole.mean((2, 3), keepdim=True)
    crops = (cut @ centred @ cut.T).view(len(whole), len(start), _COARSE, len(start), _COARSE)
    spread = crops.square().sum((2, 4)) - crops.sum((2, 4)).square() / _COARSE**2
    fit, best = ((crops * target).sum((2, 4)) / spread.clamp(1e-6).sqrt()).flatten(1).max(1)
    y, x = best // len(start), best % len(start)
    return fit, torch.stack([length[x], length[y], (start - end)[x], (start - end)[y]], 1)


def _warped(whole: Tensor, warp: Tensor) -> tuple[Tensor, Tensor]:
    """Return what the warp sees of `whole`, and a mask of where that lies inside the picture."""
    affine = torch.cat([torch.diag_embed(warp[:, :2]), warp[:, 2:, None]], 2)
    grid = F.affine_grid(affine, list(whole.shape), align_corners=False)
    seen = F.grid_sample(whole, grid, padding_mode="border", align_corners=False)
    return seen, (grid.abs() <= 1).all(3)[:, None].float()


def _step(whole: Tensor, part: Tensor, warp: Tensor) -> Tensor:
    """Take one step of Lucas and Kanade's alignment, at equal brightness and contrast."""
    side = whole.shape[-1]
    seen, inside = _warped(whole, warp)
    seen, part = _unit(seen).view_as(whole), _unit(part).view_as(whole)
    dy, dx = torch.gradient((seen + part) / 2, spacing=2 / side, dim=(2, 3))
    dx, dy = dx / warp[:, 0, None, None, None], dy / warp[:, 1, None, None, None]
    axis = (torch.arange(side) + 0.5) * 2 / side - 1
    slopes = (torch.cat([dx * axis, dy * axis[:, None], dx, dy], 1) * inside).flatten(2)
    normal = slopes @ slopes.mT + 1e-3 * torch.eye(4)
    step = torch.linalg.solve(normal, slopes @ (part - seen).flatten(1)[:, :, None])
    return step[:, :, 0].clamp(-0.05, 0.05)


def _detail(pictures: Tensor) -> Tensor:
    """Find the edges, and even out their strength so that a shared outline does not decide."""
    edges = _blurred(pictures, 3) - _blurred(pictures, 7)
    return edges / (_blurred(edges.abs(), 7) + 2)


def _blurred(pictures: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(F.pad(pictures, [size // 2] * 4, mode="replicate"), size, 1)


def _shrunk(pictures: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(pictures, SIDE // side)


def _unit(pictures: Tensor) -> Tensor:
    rows = pictures.flatten(1)
    return F.normalize(rows - rows.mean(1, keepdim=True), eps=1e-3)
