"""Stopping and starting a backbone at its blocks, for families that the code knows nothing of."""

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

from families import publish
from fewsweep.models.pretrained.blocks import Blocks, QuickEmbedder
from fewsweep.models.pretrained.encoder import PretrainedEncoder

TIMM = {"test_resnet": 64, "test_vit": 160, "test_convnext": 64, "test_efficientnet": 64}


def blocks_of(family, folder):
    if family in TIMM:
        torch.manual_seed(0)
        save_for_hf(timm.create_model(family), folder, safe_serialization=True)
    else:
        publish(family, folder, layers=3)
    backbone = PretrainedEncoder(f"hf:{folder}").shared_backbone.private_copy()
    return Blocks(backbone, TIMM.get(family, 64))


@pytest.mark.parametrize(
    ("family", "drops_patches"),
    [
        *((family, True) for family in ("vit", "dinov2", "clip", "siglip", "test_vit")),
        *((family, False) for family in ("resnet", "convnext", "swin", "test_resnet")),
        *((family, False) for family in ("test_convnext", "test_efficientnet")),
    ],
)
def test_the_quick_way_has_the_whole_networks_values_and_gradients(tmp_path, family, drops_patches):
    blocks = blocks_of(family, tmp_path)
    assert blocks.can_resume(2)
    quick, images = QuickEmbedder(blocks, 2), torch.rand(3, *blocks.probe.shape[1:])
    assert bool(quick.patches) == drops_patches
    weights = [weight.requires_grad_() for weight in blocks.weights(2).values()]
    assert len(blocks.weights(1)) < len(weights) < len(blocks.weights("all"))
    plain, ours = blocks.backbone(images)[0], quick(blocks.entering(2, images))
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(plain)
    gradients = [
        torch.autograd.grad(each, weights, direction, materialize_grads=True)
        for each in (ours, plain)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_last_block_works_for_the_class_token_alone(tmp_path):
    blocks, rows = blocks_of("dinov2", tmp_path), []
    quick = QuickEmbedder(blocks, 2)
    entering = blocks.entering(2, blocks.probe)[:, :33]
    expected = blocks.resume(2, entering, dropped=32)[0]
    for block in blocks.blocks:
        block.mlp.fc1.register_forward_pre_hook(lambda _, given: rows.append(given[0].shape[:2]))
    torch.testing.assert_close(quick(entering), expected)
    assert rows == [(2, 33), (2, 1)]


def test_a_block_that_a_connection_skips_cannot_be_started_from(tmp_path):
    blocks = blocks_of("mobilevit", tmp_path)
    assert not blocks.can_resume(1) and not blocks.can_resume("all")
