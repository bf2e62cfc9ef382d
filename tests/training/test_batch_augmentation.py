"""Augmentation of a loaded batch's images and targets."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nas_core.schema.plan import Recipe
from nas_core.training.augmentation import apply_augmentation, sample_crops
from tests.samples import make_noise


def augment_images(images, flip=False, **recipe):
    torch.manual_seed(0)
    targets = torch.eye(len(images))
    fill = torch.tensor([1, 2, 3], dtype=torch.uint8)
    recipe = Recipe(optimizer="sgd", learning_rate=1, weight_decay=0, **recipe)
    inputs, targets = apply_augmentation(torch.from_numpy(images), targets, recipe, flip, fill)
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    return inputs.permute(0, 2, 3, 1).numpy(), targets.numpy()


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("padding", ["reflect", "mean"])
def test_shifting_is_padding_and_cropping(padding, flip):
    image = make_noise(0, (7, 9))
    margins = ((2, 2), (2, 2), (0, 0))
    padded = np.pad(image, margins, "reflect")
    if padding == "mean":
        padded = np.pad(image.astype(int) - [1, 2, 3], margins) + np.array([1, 2, 3])
    crops = [padded[top : top + 7, left : left + 9] for top in range(5) for left in range(5)]
    if flip:
        crops += [pixels[:, ::-1] for pixels in crops]
    results, _ = augment_images(np.stack([image] * 600), flip, shift=2, padding=padding)
    assert {r.tobytes() for r in results} == {c.astype(np.float32).tobytes() for c in crops}


def test_cutout_fills_one_square_with_the_mean_colour():
    results, _ = augment_images(np.full((100, 16, 16, 3), 200, np.uint8), cutout=6)
    areas = (results == [1, 2, 3]).all(axis=3).sum(axis=(1, 2))
    assert areas.min() >= 9
    assert areas.max() == 36


def test_mixup_blends_images_and_targets_alike():
    images = np.stack([make_noise(seed) for seed in range(5)])
    results, targets = augment_images(images, mixup=1.0)
    assert (targets > 0).sum() == 10
    np.testing.assert_allclose(results, np.tensordot(targets, images, 1), atol=1e-3)


@given(st.integers(5, 40), st.integers(5, 40), st.booleans(), st.sampled_from([0.0, 0.3]))
def test_a_crop_keeps_pixels_and_mask_together_and_is_void_outside(height, width, flip, zoom):
    masks = torch.randint(3, (6, height, width), dtype=torch.uint8)
    recipe = Recipe(optimizer="sgd", learning_rate=1, weight_decay=0, zoom=zoom)
    inputs, targets = sample_crops(
        masks[..., None].repeat(1, 1, 1, 3), masks, (16, 24), recipe, flip, torch.ones(256)
    )
    is_labelled = targets != 255
    assert torch.equal(inputs[:, 0][is_labelled].long(), targets[is_labelled])
    assert zoom or is_labelled.sum() == 6 * min(height, 16) * min(width, 24)


def test_crops_oversample_a_rare_class():
    torch.manual_seed(0)
    masks = torch.zeros(200, 100, 100, dtype=torch.uint8)
    masks[:, 70:78, 10:18] = 1
    recipe = Recipe(optimizer="sgd", learning_rate=1, weight_decay=0)
    class_weights = torch.tensor([1.0, 100])
    _, targets = sample_crops(
        masks[..., None].repeat(1, 1, 1, 3), masks, (16, 16), recipe, False, class_weights
    )
    assert (targets == 1).flatten(1).any(1).float().mean() > 0.3
