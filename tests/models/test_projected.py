"""NDPNet's fast path against its equations, with the whole table of products."""

import pytest
import torch

from fewsweep.models.errors import InputError
from fewsweep.models.heads import neighbours
from fewsweep.models.heads.base import FeatureShape, Support
from fewsweep.models.heads.projected import ProjectedHead, ProjectedSettings
from helpers import assert_same_values_and_gradients

SHAPE = FeatureShape(8, 5, 5)


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_CPU_BLOCK", 1)


def plain_projection(head, features, factor):
    settings, rows = head.settings, features.flatten(2).transpose(1, 2)
    if axis := {"descriptor": 2, "channel": 1}.get(settings.standardise):
        deviation = (rows.var(axis, correction=0, keepdim=True) + 1e-5).sqrt()
        rows = (rows - rows.mean(axis, keepdim=True)) / deviation
    if not settings.projection:
        return rows
    size = rows.abs() + 1e-6
    if settings.factors_by == "sign":
        return torch.where(rows > 0, size ** head.log_alpha.exp(), -(size ** head.log_beta.exp()))
    return rows.sign() * size**factor


def plain_logits(head, support, queries):
    settings = head.settings
    rows = plain_projection(head, queries, head.log_alpha.exp())[:, :, None]
    scores = []
    for shots in support.by_class():
        others = plain_projection(head, shots, head.log_beta.exp()).flatten(0, 1)
        table = {
            "inner": (rows * others).sum(3),
            "cosine": torch.cosine_similarity(rows, others, 3),
            "gaussian": (-(rows - others).square().sum(3) / (2 * settings.kernel_width**2)).exp(),
        }[settings.similarity]
        if settings.ranking == "absolute":
            table = table.abs()
        ranked = table if settings.ranking == "signed" else table.abs()
        scores.append(table.gather(2, ranked.topk(settings.k).indices))
    if settings.score == "sum":
        return torch.stack(scores, 1).sum((2, 3))
    entries = SHAPE.channels if settings.similarity == "inner" else 1
    return head.scale * torch.stack(scores, 1).mean((2, 3)) / entries


READINGS = [
    {},
    {"ranking": "absolute"},
    {"ranking": "absolute_rank"},
    {"standardise": "channel"},
    {"factors_by": "sign"},
    {"score": "sum"},
    {"similarity": "cosine"},
    {"similarity": "gaussian", "kernel_width": 2, "ranking": "absolute"},
    {"projection": False, "standardise": "none"},
]


@pytest.mark.parametrize("counts", [(1, 1, 1), (2, 2), (3, 1, 2)])
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("settings", READINGS, ids=str)
def test_logits_match_the_equations(settings, k, counts):
    torch.manual_seed(0)
    features, queries = (torch.randn(n, *SHAPE).double().requires_grad_() for n in (sum(counts), 7))
    support = Support(features, counts)
    head = ProjectedHead(SHAPE, ProjectedSettings(k=k, alpha=0.6, beta=1.4, **settings)).double()
    plain = plain_logits(head, support, queries)
    with torch.no_grad():
        torch.testing.assert_close(head(support, queries), plain)
    inputs = [features, queries, *(weight for weight in head.parameters() if weight.requires_grad)]
    assert_same_values_and_gradients(head(support, queries), plain, inputs)


def test_a_flat_descriptor_has_finite_gradients():
    head = ProjectedHead(SHAPE, ProjectedSettings(alpha=0.25, beta=0.25))
    features = torch.zeros(3, *SHAPE, requires_grad=True)
    head.loss(Support(features[:2], (1, 1)), features[2:], torch.tensor([0])).backward()
    assert all(tensor.grad.isfinite().all() for tensor in (features, *head.parameters()))


def test_factors_start_as_given_and_can_be_held():
    learned = ProjectedHead(SHAPE, ProjectedSettings(alpha=0.5, beta=2))
    assert learned.curves() == pytest.approx({"learned_alpha": 0.5, "learned_beta": 2})
    held = ProjectedHead(SHAPE, ProjectedSettings(learn_factors=False))
    assert [name for name, weight in held.named_parameters() if weight.requires_grad] == ["scale"]


def test_more_neighbours_than_descriptors_is_refused():
    with pytest.raises(InputError, match="k=26 is more than the 25"):
        ProjectedHead(SHAPE, ProjectedSettings(k=26))
