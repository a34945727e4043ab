"""LRPABN's fast path against its equations, written out pair by pair."""

import copy

import pytest
import torch
from torch.nn import functional as F

from fewsweep.models.heads.alignment import SharedTransform, alignment_loss
from fewsweep.models.heads.base import FeatureShape, Support
from fewsweep.models.heads.bilinear import BilinearHead, BilinearSettings
from fewsweep.models.heads.pooling import Projection
from helpers import assert_same_values_and_gradients

SHAPE = FeatureShape(6, 3, 3)


def episode(counts, queries=4):
    torch.manual_seed(0)
    support, query = (
        torch.rand(n, *SHAPE).double().requires_grad_() for n in (sum(counts), queries)
    )
    return Support(support, counts), query


def shaken(module):
    """Away from the identity and the ones that would hide a transposed or missing factor."""
    with torch.no_grad():
        for weight in module.double().parameters():
            weight += 0.2 * torch.randn_like(weight)
    return module


def plain_projection(projection, maps):
    """[n, channels, positions]: a 1×1 convolution, batch norm and ReLU."""
    return F.relu(projection.norm(F.conv1d(maps, projection.linear.weight[..., None])))


def plain_logits(head, support, queries):
    merge = torch.sum if head.settings.merge_shots == "sum" else torch.mean
    classes = torch.stack([merge(shots, 0) for shots in support.by_class()]).flatten(2)
    if head.transform is not None:
        classes = classes @ head.transform.matrix  # Equation 7
    pooling = head.pooling
    left = plain_projection(pooling.query_projection, queries.flatten(2))
    right = plain_projection(pooling.class_projection, classes)
    pairs = left[:, None] * right[None]  # Equation 6: [queries, way, dim, positions]
    pooled = (pairs * pooling.position_weights).mean(3)
    rooted = pooled.sign() * (pooled.abs() + 1e-8).sqrt()
    return head.comparator(rooted / rooted.norm(dim=2, keepdim=True))[..., 0]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("counts", [(1, 1, 1), (3, 1, 2)])
@pytest.mark.parametrize("settings", [{}, {"transform": "none"}, {"merge_shots": "sum"}], ids=str)
def test_logits_match_the_equations(settings, counts, training):
    support, queries = episode(counts)
    head = shaken(BilinearHead(SHAPE, BilinearSettings(bilinear_dim=16, **settings)))
    head.train(training)
    assert_same_values_and_gradients(
        head(support, queries),
        plain_logits(head, support, queries),
        [support.features, queries, *head.parameters()],
    )


def test_folded_norm_keeps_the_running_statistics_of_batch_norm():
    torch.manual_seed(0)
    fast = shaken(Projection(6, 16))
    plain = copy.deepcopy(fast)
    for _ in range(3):
        maps = torch.rand(4, 9, 6).double()
        fast(maps)
        plain_projection(plain, maps.transpose(1, 2))
    torch.testing.assert_close(fast.norm.running_mean, plain.norm.running_mean)
    torch.testing.assert_close(fast.norm.running_var, plain.norm.running_var)


def plain_alignment(kind, one, other, unit):
    """For one pair of [positions, channels]."""
    if kind == "cos":
        return 1 - F.cosine_similarity(one, other, dim=1).mean()
    if kind == "cpt":  # Equation 9; otherwise 8
        one, other = one.sum(1), other.sum(1)
    return F.mse_loss(one / one.norm(), other / other.norm()) if unit else F.mse_loss(one, other)


@pytest.mark.parametrize("unit", [True, False])
@pytest.mark.parametrize("kind", ["niv", "cpt", "cos"])
def test_alignment_loss_is_the_mean_over_all_pairs(kind, unit):
    torch.manual_seed(0)
    classes, queries = (torch.rand(n, 9, 6).double().requires_grad_() for n in (3, 4))
    plain = torch.stack([plain_alignment(kind, c, q, unit) for c in classes for q in queries])
    fast = alignment_loss(kind, classes, queries, unit=unit)
    assert_same_values_and_gradients(fast, plain.mean(), [classes, queries])


def test_loss_is_squared_error_with_the_penalty_and_the_weighted_alignment():
    support, queries = episode((1, 1, 1))
    labels = torch.tensor([0, 1, 2, 2])
    settings = BilinearSettings(bilinear_dim=8, alignment_update="joint", alignment_weight=3)
    head = shaken(BilinearHead(SHAPE, settings))
    fast = head.loss(support, queries, labels)
    matrix = head.transform.matrix
    moved = (support.features.flatten(2) @ matrix).transpose(1, 2)
    pairs = [plain_alignment("cpt", c, q.flatten(1).T, True) for c in moved for q in queries]
    plain = (
        (plain_logits(head, support, queries).sigmoid() - F.one_hot(labels)).square().mean()
        + 0.001 * (matrix @ matrix.T - torch.eye(9)).square().sum().sqrt()
        + 3 * torch.stack(pairs).mean()
    )
    assert_same_values_and_gradients(fast, plain, [queries, *head.parameters()])


@pytest.mark.parametrize(
    ("settings", "updates"),
    [({}, 2), ({"alignment_update": "joint"}, 1), ({"alignment_loss": "none"}, 1)],
)
def test_alignment_makes_an_update_of_its_own(settings, updates):
    assert len(BilinearHead(SHAPE, BilinearSettings(**settings)).objectives()) == updates


def test_penalty_has_a_gradient_at_the_identity():
    transform = SharedTransform(4)
    transform.penalty().backward()
    assert torch.equal(transform.matrix.grad, torch.zeros(4, 4))
