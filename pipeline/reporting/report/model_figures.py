"""Figures of a model on the validation classes: an episode, patches, a t-SNE and its confusions."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import ConnectionPatch, Rectangle
from numpy.typing import NDArray
from sklearn.manifold import TSNE
from torch import Tensor, nn

from ....models.checkpoint import Model
from ....models.heads.base import Head, Support
from ....models.heads.bilinear import BilinearHead
from ....models.heads.projected import ProjectedHead
from ....models.methods.relationnet import RelationHead
from ....models.network import split_episode
from ....models.settings import Value
from ...data.episodes import Episodes
from ...data.pack import Pack, SplitImages, SplitRows
from ...data.sampling import EpisodeShape, Indices
from ...search.records import Sweep, TrialRecord
from ...search.retrieval import fetch_checkpoint
from ...training.features import model_inputs
from ...training.scoring import encode, episode_classes, score_episodes
from ...training.settings import Task
from ...training.training_record import training_record
from ...workspace import Workspace
from .drawing import colour, label, panels, shape
from .parts import Figure, Part, Table

_CLASSES, _EXAMPLES, _QUERIES = 8, 2, 5  # the most that the figure of an episode shows
_PAIRS = 5  # of a query and an example, in the figure of patches
_PATCH_COLOURS = ("#ffd400", "#00e5ff", "#ff4dd2")

_TSNE_QUERIES, _TSNE_POINTS = 30, 600

_CONFUSED_PAIRS, _CONFUSED_CLASSES = 10, 20  # the most in the table, and in the matrix
_FEWEST_MEETINGS = 5


def trial_model(
    workspace: Workspace, sweep: Sweep, trial: TrialRecord, device: torch.device
) -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        return fetch_checkpoint(workspace, sweep, trial.number, Path(scratch), device)


@dataclass(frozen=True)
class ValidationModel:
    """A trial's model with the validation classes, for the figures to look into."""

    model: Model
    task: Task
    pack: Pack
    cache: Path
    photographs: SplitImages
    inputs: SplitRows  # the same, or a frozen encoder's features of them

    @classmethod
    def of(cls, model: Model, pack: Pack, cache: Path) -> Self:
        inputs = model_inputs(model, pack, "val", cache)
        task = training_record(model.card).task
        return cls(model, task, pack, cache, SplitImages(pack, "val"), inputs)

    @property
    def shape(self) -> EpisodeShape:
        return self.task.shape(self.pack, "val")

    def episodes(self, shape: EpisodeShape, count: int) -> Indices:
        return Episodes(self.pack, "val", shape, self.task.eval_seed, self.cache).first(count)

    def class_names(self, episode: Indices, shape: EpisodeShape) -> list[str]:
        split = self.pack.manifest.splits["val"]
        return [split.classes[c] for c in episode_classes(episode[None], shape, split.counts)[0]]

    def features(self, episode: Indices, shape: EpisodeShape) -> tuple[Support, Tensor]:
        network, preprocessing = self.model.network, self.model.card.preprocessing
        step = preprocessing.batch_size
        batches = (self.inputs.take(episode[n : n + step]) for n in range(0, len(episode), step))
        encoded = torch.cat([encode(network, preprocessing, batch) for batch in batches])
        return split_episode(encoded, shape.counts)

    def seen(self, positions: Indices) -> Tensor:
        """Return what the network sees of each photograph, as [n, size, size, 3] in [0, 1]."""
        pixels = torch.from_numpy(self.photographs.take(positions))
        view = self.model.card.preprocessing.evaluation_view(pixels)
        return ((view + 1) / 2).clamp(0, 1).permute(0, 2, 3, 1)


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


def comparative_features(head: Head, support: Support, queries: Tensor) -> Tensor | None:
    """Return what the head's comparator is given, as [queries, way × dim], if it has one.

    A query is paired with every class. Pairing it with its own alone would give its label away.
    """
    owners = (part for part in head.modules() if isinstance(part, BilinearHead | RelationHead))
    if (owner := next(owners, None)) is None:
        return None
    layers = owner.comparator if isinstance(owner, BilinearHead) else owner.relation
    first = next(layer for layer in layers if isinstance(layer, nn.Linear))
    given: list[Tensor] = []
    with first.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
        head(support, queries)
    return torch.cat(given).reshape(len(queries), -1)


def embedding(validation: ValidationModel) -> list[Part]:
    """Draw a t-SNE of one episode's comparative features, as in LRPABN's Figure 6."""
    task = validation.shape
    room = sorted(validation.pack.manifest.splits["val"].counts)[-task.way] - task.shot
    task = task._replace(queries=min(room, _TSNE_QUERIES, max(1, _TSNE_POINTS // task.way)))
    (positions,) = validation.episodes(task, 1)
    head, episode = validation.model.network.head, validation.features(positions, task)
    what = "the features that the comparator is given for it and each class"
    if (features := comparative_features(head, *episode)) is None:
        logits = head(*episode)
        features = logits - logits.mean(1, keepdim=True)
        what = "its scores for the classes, which is all that this method makes of a pair"
    if len(features.unique(dim=0)) < 3:
        return ["The queries' features are too few or too alike for a t-SNE."]
    tsne = TSNE(perplexity=min(30, max(1, (len(features) - 1) / 3)), random_state=0)
    points = tsne.fit_transform(features.cpu().numpy()).reshape(task.way, -1, 2)
    figure, (panel,) = panels(1, 6.4, 3.8)
    dots = [
        panel.scatter(each[:, 0], each[:, 1], s=18, color=colour(place), marker=shape(place))
        for place, each in enumerate(points)
    ]
    names = [label(name) for name in validation.class_names(positions, task)]
    figure.legend(dots[:20], names[:20], loc="outside right upper")
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set_visible(True)
    caption = (
        f"A t-SNE of one {task.way}-way {task.shot}-shot episode, with {task.queries} queries of "
        f"each class. A point is a query, coloured by its true class and placed by {what}."
    )
    return [Figure("tsne", "Comparative features", figure, caption)]


def confusions(
    classes: Indices, chosen: NDArray[np.int64], count: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Measure how often each class is taken for each other class.

    `classes` is [episodes, way], and `chosen` has the labels given, as [episodes, way, queries].
    Both results are indexed by [true, given]. The first is the share of a class's queries that were
    given the other class when an episode had both. The second is the number of those episodes.
    """
    given = np.take_along_axis(classes, chosen.reshape(len(chosen), -1), 1).reshape(chosen.shape)
    labelled, meetings = np.zeros((count, count)), np.zeros((count, count), np.int64)
    np.add.at(labelled, (classes[:, :, None], given), 1)
    np.add.at(meetings, (classes[:, :, None], classes[:, None]), 1)
    return labelled / (meetings * chosen.shape[2]).clip(1), meetings


def confusion(validation: ValidationModel) -> list[Part]:
    """Tabulate and draw the classes that the model most often takes for one another."""
    model, shape = validation.model, validation.shape
    split = validation.pack.manifest.splits["val"]
    episodes = validation.episodes(shape, validation.task.val_episodes)
    given = (model.network, model.card.preprocessing, validation.inputs, episodes, shape)
    logits = score_episodes(*given).logits
    chosen = logits.argmax(2).view(len(logits), shape.way, -1).cpu().numpy()
    classes = episode_classes(episodes[: len(logits)], shape, split.counts)
    shares, meetings = confusions(classes, chosen, len(split.classes))
    np.fill_diagonal(meetings, 0)
    # Two classes that met once or twice would lead the table by chance.
    is_known = meetings >= min(_FEWEST_MEETINGS, np.median(meetings[meetings > 0]))
    wrong = np.argwhere(is_known & (shares > 0))
    pairs = wrong[np.argsort(-shares[tuple(wrong.T)], kind="stable")]
    if not len(pairs):
        return ["No two classes were confused."]
    rows: list[dict[str, str]] = []
    records: list[dict[str, Value | None]] = []
    for true, other in pairs[:_CONFUSED_PAIRS]:
        name, given_name = split.classes[true], split.classes[other]
        share, met = float(shares[true, other]), int(meetings[true, other])
        records.append({"class": name, "taken_for": given_name, "share": share, "episodes": met})
        counts = {"Share": f"{share:.1%}", "Episodes": f"{met:,}"}
        rows.append({"Class": name, "Taken for": given_name, **counts})
    note = f"The share of a class's queries, in those of {len(logits):,} episodes that had both."
    table = Table("confusion", "The classes most often confused", rows, records, [note])
    shown = sorted([*dict.fromkeys(pairs.ravel().tolist())][:_CONFUSED_CLASSES])
    matrix = np.ma.masked_where(~is_known, 100 * shares)[np.ix_(shown, shown)]
    return [table, _matrix(matrix, [split.classes[place] for place in shown])]


def _matrix(matrix: NDArray[np.float64], names: list[str]) -> Figure:
    side = 2.8 + 0.18 * len(names)
    figure, (panel,) = panels(1, side + 1.2, side)
    panel.set_facecolor("#dddddd")
    figure.colorbar(panel.imshow(matrix, "Oranges", vmin=0), label="Queries (%)", shrink=0.7)
    texts = [label(name, 32) for name in names]
    panel.set_xticks(range(len(names)), texts, rotation=60, ha="right", rotation_mode="anchor")
    panel.set_yticks(range(len(names)), texts)
    panel.tick_params(labelsize=7)
    panel.set(xlabel="Taken for", ylabel="Class")
    caption = f"The same, among the {len(names)} most confused classes. Grey pairs seldom met."
    return Figure("confusion", "Confusion between classes", figure, caption, is_grid=True)
