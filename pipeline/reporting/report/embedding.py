"""A t-SNE of comparative features, as in LRPABN's Figure 6."""

import torch
from sklearn.manifold import TSNE
from torch import Tensor, nn

from ....models.heads.base import Head, Support
from ....models.heads.bilinear import BilinearHead
from ....models.methods.relationnet import RelationHead
from .drawing import colour, label, panels, shape
from .parts import Figure, Part
from .validation_model import ValidationModel

_TSNE_QUERIES, _TSNE_POINTS = 30, 600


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
