"""What holds for every method in the registry."""

import pytest
import torch

from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS


@pytest.mark.parametrize(("transform", "count"), [("none", 213_930), ("shared", 344_251)])
def test_lrpabn_has_the_parameter_counts_of_table_v(transform, count):
    assert Network(METHODS["lrpabn"](transform=transform), 84).parameter_count() == count


@pytest.mark.parametrize("size", [32, 33, 50, 84])
@pytest.mark.parametrize("name", METHODS)
def test_any_image_size(name, size):
    logits = Network(METHODS[name](), size)(torch.randn(7, 3, size, size), (1,) * 5)
    assert logits.shape == (2, 5)
    assert logits.isfinite().all()


@pytest.mark.parametrize("name", METHODS)
def test_a_query_does_not_depend_on_the_others(name):
    torch.manual_seed(0)
    network, images = Network(METHODS[name](), 32).eval(), torch.randn(9, 3, 32, 32)
    torch.testing.assert_close(network(images[:6], (1,) * 5), network(images, (1,) * 5)[:1])
