import pytest
import torch
from torch.nn import functional as F

from fewsweep.models.encoders import ENCODERS, FRaE, drop_blocks
from helpers import assert_same_values_and_gradients


def textbook(block, images, activation, pool):
    """Convolution, batch norm, activation and only then pooling."""
    maps = activation(block[1](block[0](images)))
    return F.max_pool2d(maps, 2) if pool else maps


def leaky(maps):
    return F.leaky_relu(maps, 0.2)


def sample(size):
    torch.manual_seed(0)
    return torch.randn(3, 3, size, size).double()


@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [
        ("conv4", 84, (64, 5, 5)),
        ("conv4_fine", 84, (64, 10, 10)),
        ("conv64", 84, (64, 19, 19)),
        ("conv64f", 84, (64, 21, 21)),
        ("frae", 84, (64, 21, 21)),
        ("resnet12", 84, (640, 5, 5)),
        ("alexnet", 224, (256, 13, 13)),
        ("alexnet", 448, (256, 27, 27)),
    ],
)
def test_shapes(name, size, shape):
    assert ENCODERS[name]()(torch.zeros(1, 3, size, size)).shape[1:] == shape


@pytest.mark.parametrize(("name", "activation"), [("conv64", F.relu), ("conv64f", leaky)])
def test_pooling_first_changes_nothing(name, activation):
    encoder, images = ENCODERS[name]().double(), sample(32)
    plain = images
    for index, block in enumerate(encoder):
        plain = textbook(block, plain, activation, pool=index < 2)
    fast = encoder(images.contiguous(memory_format=torch.channels_last))
    assert_same_values_and_gradients(fast, plain, list(encoder.parameters()))


@pytest.mark.parametrize("size", [32, 35])
@pytest.mark.parametrize("merge", ["sum", "concat", "concat_all"])
def test_frae_merges_its_four_maps(merge, size):
    encoder, images = FRaE(merge=merge).double(), sample(size)
    maps = [images]
    for index, block in enumerate(encoder.blocks):
        maps.append(textbook(block, maps[-1], leaky, pool=index < 2))
    deep = [F.interpolate(one, size=size // 2, mode="bilinear") for one in maps[2:]]
    merged = {
        "sum": maps[1] + sum(deep),
        "concat": torch.cat([maps[1], sum(deep)], 1),
        "concat_all": torch.cat([maps[1], *deep], 1),
    }
    plain = textbook(encoder.smooth, merged[merge], leaky, pool=True)
    assert_same_values_and_gradients(encoder(images), plain, list(encoder.parameters()))


@pytest.mark.parametrize("side", [2, 5, 10])
def test_drop_block_takes_whole_squares_and_keeps_the_mean(side):
    torch.manual_seed(0)
    maps = drop_blocks(torch.ones(20, 200, side, side), torch.tensor(0.1))
    dropped = (maps == 0).flatten(2).sum(2)
    assert dropped[dropped > 0].min() == min(side, 5) ** 2
    assert (maps == 0).float().mean() == pytest.approx(0.1, abs=0.015)
    assert maps.mean() == pytest.approx(1)


def test_resnet12_drops_more_as_it_trains_and_nothing_in_a_score():
    torch.manual_seed(0)
    stage, maps = ENCODERS["resnet12"]()[2], torch.randn(4, 160, 4, 4)
    assert stage(maps).all()
    stage.shortcut[1].num_batches_tracked.fill_(80_000)
    assert (stage(maps) == 0).float().mean() == pytest.approx(0.1, abs=0.03)
    assert stage.eval()(maps).all()
    plain = ENCODERS["resnet12_plain"]()[:3]
    plain[2].shortcut[1].num_batches_tracked.fill_(80_000)
    assert plain(torch.randn(4, 3, 16, 16)).all() and plain[0](torch.randn(4, 3, 8, 8)).all()
