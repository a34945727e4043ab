import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as vision

from fewsweep.models.preprocessing import Preprocessing
from fewsweep.pipeline.data.augment import build_augmentation

CROP = Preprocessing(size=8, stored_size=10, view="crop", crop=False)
RESIZE = CROP.model_copy(update={"view": "resize"})
PIXELS = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (1, 10, 10, 3), np.uint8))
IMAGE = PIXELS.permute(0, 3, 1, 2) / 127.5 - 1


def views(count, preprocessing, augment, seed):
    augmentation = build_augmentation(augment, preprocessing)
    affines = augmentation.draw(count, np.random.default_rng(seed))
    pixels = PIXELS.expand(count, -1, -1, -1)
    return augmentation.apply(pixels, torch.from_numpy(affines).float())


def test_evaluation_views_are_a_centre_crop_and_a_resize():
    torch.testing.assert_close(CROP.evaluation_view(PIXELS), vision.center_crop(IMAGE, 8))
    resized = vision.resize(IMAGE, [8, 8], antialias=False)
    torch.testing.assert_close(RESIZE.evaluation_view(PIXELS), resized)


def test_flip_gives_every_exact_crop_and_its_mirror():
    crops = [vision.crop(IMAGE, top, left, 8, 8) for top in range(3) for left in range(3)]
    plain = torch.cat(crops + [vision.horizontal_flip(crop) for crop in crops])
    error, which = (views(300, CROP, "flip", 0)[:, None] - plain).abs().flatten(2).amax(2).min(1)
    assert error.max() < 1e-4
    assert len(which.unique()) == 18


@pytest.mark.parametrize("preprocessing", [CROP, RESIZE])
def test_affine_differs_by_image_and_repeats_by_seed(preprocessing):
    first, again = (views(20, preprocessing, "affine", 1) for _ in range(2))
    assert torch.equal(first, again)
    assert len(first.unique(dim=0)) == 20
    assert first.abs().max() <= 1
