import numpy as np
import pytest
import torch
from torchvision.transforms import RandomResizedCrop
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


def test_strong_crops_stay_inside_and_are_spread_as_torchvisions_are():
    drawn = build_augmentation("strong", CROP).draw(4000, np.random.default_rng(0))
    sides = np.abs(drawn[:, [0, 1], [0, 1]])
    assert (sides + np.abs(drawn[:, :2, 2])).max() <= 1
    assert (drawn[:, 0, 0] < 0).mean() == pytest.approx(0.5, abs=0.03)
    torch.manual_seed(0)
    crop, image = RandomResizedCrop(8), torch.zeros(3, 1000, 1000)
    boxes = (crop.get_params(image, crop.scale, crop.ratio) for _ in range(4000))
    theirs = np.array([box[2:] for box in boxes]) / 1000
    for measure in (lambda s: s.prod(1), lambda s: s[:, 0] / s[:, 1]):
        ours, wanted = (np.quantile(measure(s), [0, 0.25, 0.5, 0.75, 1]) for s in (sides, theirs))
        assert ours == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize("factors", [(1.4, 0.6, 1.3), (0.7, 1.4, 0.6)])
def test_strong_colours_are_torchvisions(factors):
    drawn = torch.tensor([[[1.0, 0, 0], [0, 1, 0], factors]])
    plain = (RESIZE.evaluation_view(PIXELS) + 1) / 2
    changes = (vision.adjust_brightness, vision.adjust_contrast, vision.adjust_saturation)
    for change, factor in zip(changes, factors, strict=True):
        plain = change(plain, factor)
    ours = build_augmentation("strong", CROP).apply(PIXELS, drawn)
    torch.testing.assert_close(ours, 2 * plain - 1, atol=1e-3, rtol=0)


def test_medium_crops_keep_two_fifths_of_the_image():
    drawn = build_augmentation("medium", CROP).draw(2000, np.random.default_rng(0))
    assert np.abs(drawn[:, 0, 0] * drawn[:, 1, 1]).min() == pytest.approx(0.4, abs=0.005)
