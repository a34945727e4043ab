"""LRPABN's fast path against its equations, written out pair by pair."""

import copy

import pytest
import torch
from torch.nn import functional as F

from fewsweep.models.heads.alignment import alignment_loss, orthogonality_penalty
from fewsweep.models.heads.bilinear import BilinearHead, BilinearSettings
from fewsweep.models.heads.pooling import Projection
from helpers import SHAPE, assert_same_values_and_gradients, episode, shaken


def plain_projection(projection, maps):
    """[n, channels, positions]: a 1×1 convolution, batch norm and ReLU."""
    return F.relu(projection.norm(F.conv1d(maps, projection.linear.weight[..., None])))


def plain_transform(head, one_class, query):
    """T for one pair of [channels, positions]."""
    transform, identity = head.transform, torch.eye(9).double()
    if head.settings.transform != "pairwise":
        return identity if transform is None else transform.matrix
    agreement = transform.keys(one_class.T) @ transform.keys(query.T).T
    return (agreement + transform.stay * identity).softmax(0)


def plain_pairs(head, support, queries):
    """Each pair's T, and its class after Equation 7: [queries, way, ...]."""
    merge = torch.sum if head.settings.merge_shots == "sum" else torch.mean
    classes = torch.stack([merge(shots, 0) for shots in support.by_class()]).flatten(2)
    matrices = torch.stack(
        [torch.stack([plain_transform(head, c, q) for c in classes]) for q in queries.flatten(2)]
    )
    return matrices, classes @ matrices


def plain_logits(head, support, queries):
    _, classes = plain_pairs(head, support, queries)
    pooling, queries = head.pooling, queries.flatten(2)
    if head.settings.pooling == "outer":  # Equation 4
        pooled = (queries[:, None] @ classes.mT).flatten(2) / 9
    elif head.settings.pooling == "full_rank":  # Equation 5
        matrices = pooling.matrices.weight.view(-1, 6, 6)
        pairs = torch.einsum("qap,iab,qwbp->qwip", queries, matrices, classes)
        pooled = (pairs * pooling.position_weights).mean(3)
    else:  # Equation 6
        left = plain_projection(pooling.query_projection, queries)
        right = plain_projection(pooling.class_projection, classes.flatten(0, 1))
        pairs = left[:, None] * right.unflatten(0, classes.shape[:2])
        pooled = (pairs * pooling.position_weights).mean(3)
    rooted = pooled.sign() * (pooled.abs() + 1e-8).sqrt()
    return head.comparator(rooted / rooted.norm(dim=2, keepdim=True))[..., 0]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("counts", "merge_shots"), [((1, 1), "mean"), ((3, 1, 2), "mean"), ((2, 3), "sum")]
)
@pytest.mark.parametrize("transform", ["none", "shared", "pairwise"])
@pytest.mark.parametrize("pooling", ["low_rank", "full_rank", "outer"])
def test_logits_match_the_equations(pooling, transform, counts, merge_shots, training):
    support, queries = episode(counts)
    settings = BilinearSettings(
        bilinear_dim=16, pooling=pooling, transform=transform, merge_shots=merge_shots
    )
    head = shaken(BilinearHead(SHAPE, settings))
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
    if kind == "cos" and unit:  # each position gets an equal share of the map's unit length
        one, other = F.normalize(one), F.normalize(other)
    elif kind == "cos":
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


@pytest.mark.parametrize("kind", ["niv", "cpt", "cos"])
@pytest.mark.parametrize("transform", ["shared", "pairwise"])
def test_loss_is_squared_error_with_the_penalty_and_the_weighted_alignment(transform, kind):
    support, queries = episode((1, 1, 1))
    labels = torch.tensor([0, 1, 2, 2])
    settings = BilinearSettings(
        bilinear_dim=8,
        transform=transform,
        alignment_loss=kind,
        alignment_update="joint",
        alignment_weight=3,
    )
    head = shaken(BilinearHead(SHAPE, settings))
    fast = head.loss(support, queries, labels)
    matrices, moved = plain_pairs(head, support, queries)
    pairs = [
        plain_alignment(kind, one.T, query.flatten(1).T, True)
        for query, classes in zip(queries, moved, strict=True)
        for one in classes
    ]
    alignment = 3 * torch.stack(pairs).mean()
    torch.testing.assert_close(head.misalignment(support, queries, labels), alignment)
    plain = (
        (plain_logits(head, support, queries).sigmoid() - F.one_hot(labels)).square().mean()
        + 0.001 * (matrices @ matrices.mT - torch.eye(9)).square().sum((2, 3)).sqrt().mean()
        + alignment
    )
    assert_same_values_and_gradients(fast, plain, [queries, *head.parameters()])


def test_cross_entropy_can_replace_the_squared_error():
    support, queries = episode((1, 1, 1))
    labels = torch.tensor([0, 1, 2, 2])
    settings = BilinearSettings(bilinear_dim=8, transform="none", relation_loss="cross_entropy")
    head = shaken(BilinearHead(SHAPE, settings))
    fast = head.loss(support, queries, labels)
    plain = F.cross_entropy(5 * plain_logits(head, support, queries), labels)
    assert_same_values_and_gradients(fast, plain, [queries])


@pytest.mark.parametrize(
    ("settings", "updates"),
    [({}, 2), ({"alignment_update": "joint"}, 1), ({"alignment_loss": "none"}, 1)],
)
def test_alignment_makes_an_update_of_its_own(settings, updates):
    assert len(BilinearHead(SHAPE, BilinearSettings(**settings)).objectives()) == updates


def test_penalty_has_a_gradient_at_the_identity():
    matrix = torch.eye(4, requires_grad=True)
    orthogonality_penalty(matrix).backward()
    assert torch.equal(matrix.grad, torch.zeros(4, 4))
