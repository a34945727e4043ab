"""Figures of photographs: an episode with its predicted labels, and the patches that matched."""

from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.patches import ConnectionPatch, Rectangle
from torch import Tensor

from ....models.heads.base import Support
from ....models.heads.projected import ProjectedHead
from .drawing import colour, label, panels
from .parts import Figure, Part
from .validation_model import ValidationModel

_CLASSES, _EXAMPLES, _QUERIES = 8, 2, 5  # the most that the figure of an episode shows
_PAIRS = 5  # of a query and an example, in the figure of patches
_PATCH_COLOURS = ("#ffd400", "#00e5ff", "#ff4dd2")


def episode(validation: ValidationModel) -> list[Part]:
    """Draw the first validation episode with its predicted labels, as in LRPABN's Figure 4."""
    shape = validation.shape
    (positions,) = validation.episodes(shape, 1)
    names = validation.class_names(positions, shape)
    logits = validation.model.network.head(*validation.features(positions, shape))
    chosen = logits.argmax(1).view(shape.way, -1).tolist()
    support, queries = (
        part.unflatten(0, (shape.way, -1))
        for part in validation.seen(positions).tensor_split([shape.way * shape.shot])
    )
    rows = min(shape.way, _CLASSES)
    shot, asked = min(shape.shot, _EXAMPLES), min(shape.queries, _QUERIES)
    figure, axes = panels(rows * (shot + asked), 1.3, 1.55, shot + asked)
    for row in range(rows):
        pictures = [*support[row, :shot], *queries[row, :asked]]
        for column, picture in enumerate(pictures):
            panel = axes[row * len(pictures) + column]
            given = row if column < shot else chosen[row][column - shot]
            _show(panel, picture, colour(given), 3)
            mark = "" if column < shot else "✓ " if given == row else "✗ "
            text = label(mark + names[given], 20, 2)
            panel.set_xlabel(text, fontsize=7, weight="bold" if column < shot else "normal")
            if row == 0 and column in (0, shot):
                panel.set_title("Queries" if column else "Example", loc="left")
    right = sum(labels[:asked].count(row) for row, labels in enumerate(chosen[:rows]))
    caption = (
        f"From the first validation episode ({shape.way}-way {shape.shot}-shot). Each row is one "
        f"class. A query has the colour and name of the class that it was given: {right} of these "
        f"{rows * asked} are right."
    )
    return [Figure("episode", "An episode", figure, caption, is_grid=True)]


class Match(NamedTuple):
    query_position: int
    example: int
    example_position: int


def matches(head: ProjectedHead, support: Support, query: Tensor, own: int) -> list[Match]:
    """Pair each of the query's descriptors with its nearest in the class `own`.

    The pairs are sorted by how much they favour that class over the likeliest other.
    """
    rows = head.prepare_queries(query[None])[0]
    tables = [rows @ each.flatten(0, 1).T for each in head.prepare_support(support).by_class()]
    nearest = [(table.abs() if head.ranks_by_magnitude else table).max(1) for table in tables]
    rival = torch.stack([values for c, (values, _) in enumerate(nearest) if c != own]).amax(0)
    values, places = nearest[own]
    order = (values - rival).argsort(descending=True).tolist()
    return [Match(position, *divmod(int(places[position]), len(rows))) for position in order]


def patches(validation: ValidationModel) -> list[Part]:
    """Draw which patches of a query and an example matched, for a head that matches patches."""
    parts = validation.model.network.head.modules()
    if (head := next((part for part in parts if isinstance(part, ProjectedHead)), None)) is None:
        return []
    shape = validation.shape
    (positions,) = validation.episodes(shape, 1)
    support, queries = validation.features(positions, shape)
    pictures, names = validation.seen(positions), validation.class_names(positions, shape)
    columns, grid = min(shape.way, _PAIRS), queries.shape[-1]
    figure, axes = panels(2 * columns, 1.8, 2.0, columns)
    for own in range(columns):
        found = matches(head, support, queries[own * shape.queries], own)
        example = found[0].example
        above, below = axes[own], axes[columns + own]
        _show(above, pictures[shape.way * shape.shot + own * shape.queries])
        _show(below, pictures[own * shape.shot + example])
        above.set_title(label(names[own], 24, 2), fontsize=8)
        in_example = (match for match in found if match.example == example)
        for ink, match in zip(_PATCH_COLOURS, in_example, strict=False):
            start = _outline(above, match.query_position, grid, ink)
            end = _outline(below, match.example_position, grid, ink)
            line = ConnectionPatch(start, end, above.transData, below.transData, color=ink)
            figure.add_artist(line).set_in_layout(False)
    axes[0].set_ylabel("Query")
    axes[columns].set_ylabel("Example")
    caption = (
        f"For the first query of each class, the {len(_PATCH_COLOURS)} descriptors that speak most "
        "for its true class, each joined to its nearest neighbour in an example. A box is a "
        f"descriptor's cell in the {grid} × {grid} grid; the descriptor also sees around it."
    )
    return [Figure("patches", "Which patches matched", figure, caption, is_grid=True)]


def _show(panel: Axes, picture: Tensor, border: str = "black", width: float = 0.5) -> None:
    panel.imshow(picture.numpy(), extent=(0, 1, 1, 0), interpolation="bicubic")
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set(visible=True, color=border, linewidth=width)


def _outline(panel: Axes, position: int, grid: int, ink: str) -> tuple[float, float]:
    """Draw a cell of the grid, and return its centre."""
    top, left = (place / grid for place in divmod(position, grid))
    panel.add_patch(Rectangle((left, top), 1 / grid, 1 / grid, fill=False, color=ink, lw=1.5))
    return left + 0.5 / grid, top + 0.5 / grid
