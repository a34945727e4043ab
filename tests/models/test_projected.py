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


def plain_projection(features, factor):
    rows = features.flatten(2).transpose(1, 2)
    deviation = (rows.var(2, correction=0, keepdim=True) + 1e-5).sqrt()
    standard = (rows - rows.mean(2, keepdim=True)) / deviation
    return standard.sign() * (standard.abs() + 1e-6) ** factor


def plain_logits(head, support, queries):
    settings = head.settings
    rows = plain_projection(queries, head.log_alpha.exp())
    scores = []
    for shots in support.by_class():
        table = rows @ plain_projection(shots, head.log_beta.exp()).flatten(0, 1).T
        if settings.ranking == "absolute":
            table = table.abs()
        scores.append(table.topk(settings.k).values.mean((1, 2)) / SHAPE.channels)
    return head.scale * torch.stack(scores, 1)


@pytest.mark.parametrize("counts", [(1, 1, 1), (2, 2), (3, 1, 2)])
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("settings", [{}, {"ranking": "absolute"}], ids=str)
def test_logits_match_the_equations(settings, k, counts):
    torch.manual_seed(0)
    features, queries = (torch.randn(n, *SHAPE).double().requires_grad_() for n in (sum(counts), 7))
    support = Support(features, counts)
    head = ProjectedHead(SHAPE, ProjectedSettings(k=k, alpha=0.6, beta=1.4, **settings)).double()
    plain = plain_logits(head, support, queries)
    with torch.no_grad():
        torch.testing.assert_close(head(support, queries), plain)
    inputs = [features, queries, *head.parameters()]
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
