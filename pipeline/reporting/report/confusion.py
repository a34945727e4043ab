"""The classes that a model most often takes for one another."""

import numpy as np
from numpy.typing import NDArray

from ....models.settings import Value
from ...data.sampling import Indices
from ...training.by_class import episode_classes
from ...training.scoring import score_episodes
from .drawing import label, panels
from .parts import Figure, Part, Table
from .validation_model import ValidationModel

_CONFUSED_PAIRS, _CONFUSED_CLASSES = 10, 20  # the most in the table, and in the matrix
_FEWEST_MEETINGS = 5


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
