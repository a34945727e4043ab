"""The C++ kernels, against PyTorch's plain forms in double precision."""

import copy
import ctypes
import platform
import tempfile

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from fewsweep.models.encoders import Block
from fewsweep.models.kernels import library
from fewsweep.models.kernels.block import supports_block
from fewsweep.models.kernels.operations import run_low_rank, run_nearest, run_resample
from fewsweep.models.network import Network
from fewsweep.models.registry import METHODS

VARIANTS = {name: method() for name, method in METHODS.items()}
VARIANTS["pairwise"] = METHODS["lrpabn"](transform="pairwise", bilinear_dim=64)
# Other processors get other vector widths, and this one can run the narrower ones too.
WIDTHS = {"own": ()}
if platform.machine() == "x86_64":
    WIDTHS |= {"256 bits": ("-mno-avx512f",), "128 bits": ("-mno-avx",)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="module", params=WIDTHS)
def built(request):
    return ctypes.CDLL(str(library.build((*library._FLAGS, *WIDTHS[request.param]))))


@pytest.fixture
def width(built, monkeypatch):
    monkeypatch.setattr(library, "_library", lambda: built)


def assert_near(fast, plain, tolerance=1e-4):
    """Relative to the largest entry, as rounding in a long sum is."""
    atol = tolerance * max(plain.abs().max().item(), 1e-6)
    torch.testing.assert_close(fast.double(), plain, rtol=0, atol=atol)


def assert_same_with_gradients(fast, inputs, plain, plain_inputs):
    assert_near(fast, plain)
    weights = torch.randn_like(fast)
    gradients = torch.autograd.grad(plain, plain_inputs, weights.double())
    for one, other in zip(torch.autograd.grad(fast, inputs, weights), gradients, strict=True):
        assert_near(one, other)


def plain_block(block, maps):
    maps = F.leaky_relu(block[1](block[0](maps)), getattr(block[3], "negative_slope", 0.0))
    return F.max_pool2d(maps, 2) if isinstance(block[2], torch.nn.MaxPool2d) else maps


def shaken_block(inputs, **options):
    block = Block(inputs, **options)
    with torch.no_grad():
        block[1].weight.normal_()  # a negative gain turns the pooling round
        block[1].bias.normal_()
        block[1].running_mean.normal_(std=0.2)
    return block, copy.deepcopy(block).double()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [(3, 12, 12), (2, 9, 23), (1, 4, 5)], ids=str)
@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize(("inputs", "pool"), [(3, True), (64, True), (64, False)])
def test_a_block_gives_the_plain_values_gradients_and_statistics(
    width, inputs, pool, padding, size, threads
):
    torch.set_num_threads(threads)
    fast, plain = shaken_block(inputs, pool=pool, leaky=padding, padding=padding, bias=not padding)
    maps = (torch.randn(size[0], inputs, *size[1:]) + 1).requires_grad_(inputs == 64)
    exact = maps.detach().double().requires_grad_()
    out, expected = fast(maps), plain_block(plain, exact)
    assert out.grad_fn.name() == "_BlockBackward"
    inputs, exact_inputs = list(fast.parameters()), list(plain.parameters())
    if maps.requires_grad:
        inputs, exact_inputs = [maps, *inputs], [exact, *exact_inputs]
    assert_same_with_gradients(out, inputs, expected, exact_inputs)
    for one, other in zip(fast.buffers(), plain.buffers(), strict=True):
        assert_near(one, other.double())
    with torch.no_grad():
        assert supports_block(maps, *list(fast.eval())[:2], pool)
        assert_near(fast(maps), plain_block(plain.eval(), exact))


def test_a_flat_image_sends_each_gradient_back_once():
    """Every window is a four-way tie."""
    fast, plain = shaken_block(3, pool=True, leaky=True, padding=0)
    images = torch.randn(4, 3, 1, 1).expand(4, 3, 10, 10)
    weights = torch.randn(4, 64, 4, 4)
    fast(images).backward(weights)
    plain_block(plain, images.double()).backward(weights.double())
    assert_near(fast[0].weight.grad, plain[0].weight.grad)


def test_a_large_mean_does_not_swamp_the_variance():
    fast, plain = shaken_block(3, pool=True, leaky=True, padding=0)
    images = 300 + torch.randn(4, 3, 16, 16)
    assert_near(fast(images), plain_block(plain, images.double()), 1e-3)


@pytest.mark.parametrize("training", [True, False])
@torch.no_grad()
def test_a_diverged_weight_is_not_hidden(training):
    block = Block(64, pool=True, leaky=False).train(training)
    block[0].weight[5, 0, 0, 0] = torch.nan
    assert block(torch.randn(2, 64, 8, 8))[:, 5].isnan().all()


def test_what_the_kernels_do_not_take_is_left_to_pytorch():
    fast, plain = shaken_block(3, pool=True, leaky=True)
    images = torch.randn(2, 3, 8, 8, requires_grad=True)  # as for a saliency map
    exact = images.detach().double().requires_grad_()
    fast(images).square().sum().backward()
    plain_block(plain, exact).square().sum().backward()
    assert_near(images.grad, exact.grad)
    with pytest.raises(RuntimeError, match="channels"):
        fast(torch.randn(2, 4, 8, 8))


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(
    ("rows", "way", "candidates", "channels", "k"),
    [(150, 3, 41, 64, 1), (150, 3, 41, 66, 3), (1, 1, 5, 3, 5), (65, 2, 12, 20, 7)],
)
def test_the_search_finds_the_plain_neighbours(width, rows, way, candidates, channels, k, absolute):
    torch.set_num_threads(2)
    sides = [torch.randn(rows, channels), torch.randn(way, candidates, channels)]
    exact = [side.double().requires_grad_() for side in sides]
    table = torch.einsum("rc,wnc->rwn", *exact)
    expected = table.gather(2, (table.abs() if absolute else table).topk(k).indices)
    assert_near(run_nearest(*sides, k, absolute), expected)
    found = run_nearest(*(side.requires_grad_() for side in sides), k, absolute)
    assert_same_with_gradients(found, sides, expected, exact)


@pytest.mark.parametrize("side", [0, 1])
def test_the_search_does_not_hide_a_nan(side):
    sides = [torch.randn(4, 8), torch.randn(2, 9, 8)]
    sides[side].view(-1)[3] = torch.nan
    assert run_nearest(*sides, 2, False)[0, 0].isnan().all()


def test_a_numpy_integer_is_passed_as_an_integer():
    sides = [torch.randn(4, 8), torch.randn(2, 9, 8)]
    assert torch.equal(run_nearest(*sides, np.int64(3), False), run_nearest(*sides, 3, False))


@pytest.mark.parametrize(("queries", "way", "positions", "dim"), [(5, 3, 100, 130), (1, 2, 1, 16)])
def test_low_rank_pooling_is_the_plain_product_and_sum(width, queries, way, positions, dim):
    torch.set_num_threads(2)
    shapes = [(queries, positions, 64), (dim, 64), (dim,), (way, positions, dim)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    *projection, classes = exact = [each.detach().double().requires_grad_() for each in inputs]
    expected = (F.linear(*projection).relu()[:, None] * classes).sum(2)
    assert_same_with_gradients(run_low_rank(*inputs), inputs, expected, exact)


def test_resampling_is_grid_sample_even_far_past_the_edges(width):
    torch.set_num_threads(2)
    pixels, affines = (
        torch.randint(256, (9, 23, 23, 3), dtype=torch.uint8),
        2 * torch.randn(9, 2, 3),
    )
    grid = F.affine_grid(affines.double(), [9, 3, 19, 19], align_corners=False)
    images = pixels.permute(0, 3, 1, 2).double() / 127.5 - 1
    expected = F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    assert_near(run_resample(pixels, affines, 19), expected)


@pytest.mark.parametrize("name", VARIANTS)
def test_every_method_is_the_same_without_the_kernels(name, monkeypatch):
    network, images = Network(VARIANTS[name], 32), torch.randn(15, 3, 32, 32)

    def loss_and_gradient():
        torch.manual_seed(0)
        loss = network.head.loss(*network.encode_episode(images, (1,) * 5), torch.arange(10) // 2)
        gradients = torch.autograd.grad(loss, list(network.encoder.parameters()))
        return loss.item(), torch.cat([gradient.flatten() for gradient in gradients])

    loss, gradient = loss_and_gradient()
    monkeypatch.setenv(library.SWITCH, "off")
    plain_loss, plain_gradient = loss_and_gradient()
    assert not torch.equal(gradient, plain_gradient)
    assert loss == pytest.approx(plain_loss, rel=1e-4)
    # Not entry by entry: rounding may change the winner of a near tie.
    assert (gradient - plain_gradient).norm() < 0.02 * plain_gradient.norm()


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_it_says_so_and_goes_on(compiler, monkeypatch):
    notes = []
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setattr(library.log, "warning", lambda text, *parts: notes.append(text % parts))
    monkeypatch.setattr(library, "_library", library._library.__wrapped__)
    fast, plain = shaken_block(64, pool=True, leaky=True)
    maps = torch.randn(2, 64, 8, 8)
    assert_near(fast(maps), plain_block(plain, maps.double()))
    assert "Install g++" in notes[0] and compiler in notes[0]


def test_nothing_is_loaded_from_a_folder_that_others_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    library._private_folder().chmod(0o777)
    with pytest.raises(PermissionError, match="other users"):
        library.build(library._FLAGS)


@pytest.mark.parametrize(
    ("place", "layer"),
    [
        (0, torch.nn.Conv2d(64, 64, 3, stride=2, padding=1)),
        (0, torch.nn.Conv2d(64, 64, 5, padding=2)),
        (1, torch.nn.BatchNorm2d(64, momentum=None)),
        (1, torch.nn.BatchNorm2d(64, affine=False)),
        (1, torch.nn.BatchNorm2d(64, track_running_stats=False)),
        (1, torch.nn.GroupNorm(8, 64)),
        (2, torch.nn.AvgPool2d(2)),
        (3, torch.nn.GELU()),
    ],
)
def test_a_block_that_a_user_has_changed_is_run_as_changed(place, layer):
    block, maps = Block(64, pool=True, leaky=True), torch.randn(3, 64, 8, 8)
    block[place] = layer
    assert torch.equal(block(maps), torch.nn.Sequential(*block)(maps))
