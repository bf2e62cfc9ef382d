"""Augments a whole batch at once, on its device."""

import torch
from torch import Tensor

from nas_core.data.decoding import VOID, Size
from nas_core.nn.inputs import to_network_input
from nas_core.schema.plan import Recipe

ANCHOR_STRIDE = 4
"""A crop's anchor pixel is sampled from a grid with this spacing."""


def apply_augmentation(
    images: Tensor, targets: Tensor, recipe: Recipe, flip: bool, fill_color: Tensor
) -> tuple[Tensor, Tensor]:
    """Return network inputs and matching class probabilities, after shift, cutout and mixup."""
    if recipe.shift or flip:
        images = _shift_and_flip(images, recipe, flip, fill_color)
    if recipe.cutout:
        images = _apply_cutout(images, recipe.cutout, fill_color)
    inputs = to_network_input(images)
    if recipe.mixup:
        concentration = inputs.new_full((2,), recipe.mixup)
        weight = torch.distributions.Dirichlet(concentration, validate_args=False).sample()[0]
        # Batches are shuffled, so each image's neighbor is a random partner.
        return inputs.lerp(inputs.roll(1, 0), weight), targets.lerp(targets.roll(1, 0), weight)
    return inputs, targets


def sample_crops(
    images: Tensor, masks: Tensor, size: Size, recipe: Recipe, flip: bool, sampling_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return network inputs and matching masks: crops with random zoom, flip and brightness.

    Each crop contains an anchor pixel that is sampled by the `sampling_weights` of the mask
    values, so that rare classes are seen often enough. Pixels outside the image are void.
    """
    batch_size = len(images)
    device = images.device
    grid = masks[:, ::ANCHOR_STRIDE, ::ANCHOR_STRIDE]
    flat_anchors = torch.multinomial(sampling_weights[grid.flatten(1).long()], 1)
    anchors = flat_anchors // grid.shape[2], flat_anchors % grid.shape[2]
    zoom = (1 + recipe.zoom) ** (2 * torch.rand(batch_size, 1, device=device) - 1)
    indices_by_axis = []
    for anchor, crop_side, image_side in zip(anchors, size, masks.shape[1:], strict=True):
        # The anchor may be anywhere in the crop, or the network would learn a bias to the center.
        start = anchor * ANCHOR_STRIDE - zoom * crop_side * torch.rand(batch_size, 1, device=device)
        max_start = image_side - zoom * crop_side
        start = start.clamp(max_start.clamp(max=0), max_start.clamp(min=0)).floor()
        offsets = zoom * (torch.arange(crop_side, device=device) + 0.5)
        indices_by_axis.append((start + offsets).floor().long())
    rows, columns = indices_by_axis
    if flip:
        columns = _flip_randomly(columns)
    reflected = _reflect_indices(rows, masks.shape[1]), _reflect_indices(columns, masks.shape[2])
    is_padding = _find_padding(rows, columns, *reflected)
    targets = _gather_pixels(masks, *reflected).masked_fill_(is_padding, VOID)
    gain = 1 + recipe.lighting * (2 * torch.rand(batch_size, 1, 1, 1, device=device) - 1)
    return to_network_input(_gather_pixels(images, *reflected)).mul_(gain), targets.long()


def _shift_and_flip(images: Tensor, recipe: Recipe, flip: bool, fill_color: Tensor) -> Tensor:
    """Pad, crop and flip each image, in a single gather."""
    batch_size, height, width, _ = images.shape
    device = images.device
    offsets = torch.randint(-recipe.shift, recipe.shift + 1, (2, batch_size, 1), device=device)
    rows = torch.arange(height, device=device) + offsets[0]
    columns = torch.arange(width, device=device) + offsets[1]
    if flip:
        columns = _flip_randomly(columns)
    reflected = _reflect_indices(rows, height), _reflect_indices(columns, width)
    shifted = _gather_pixels(images, *reflected)
    if recipe.padding == "reflect":
        return shifted
    return torch.where(_find_padding(rows, columns, *reflected)[..., None], fill_color, shifted)


def _gather_pixels(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return each image's pixels at its own `rows` and `columns`."""
    batch_size, height, width = images.shape[:3]
    row_offsets = torch.arange(batch_size, device=images.device)[:, None] * height
    indices = ((row_offsets + rows) * width)[:, :, None] + columns[:, None, :]
    pixels = images.flatten(0, 2).index_select(0, indices.flatten())
    return torch.unflatten(pixels, 0, indices.shape)


def _flip_randomly(columns: Tensor) -> Tensor:
    is_flipped = torch.rand(len(columns), 1, device=columns.device) < 0.5
    return torch.where(is_flipped, columns.flip(1), columns)


def _find_padding(
    rows: Tensor, columns: Tensor, reflected_rows: Tensor, reflected_columns: Tensor
) -> Tensor:
    return (rows != reflected_rows)[:, :, None] | (columns != reflected_columns)[:, None, :]


def _reflect_indices(indices: Tensor, length: int) -> Tensor:
    return (length - 1 - (length - 1 - indices.abs()).abs()).clamp_(min=0)


def _apply_cutout(images: Tensor, side: int, fill_color: Tensor) -> Tensor:
    def sample_interval(length: int) -> Tensor:
        starts = torch.randint(length, (len(images), 1), device=images.device) - side // 2
        indices = torch.arange(length, device=images.device)
        return (indices >= starts) & (indices < starts + side)

    row_mask = sample_interval(images.shape[1])
    column_mask = sample_interval(images.shape[2])
    is_cut_out = row_mask[:, :, None] & column_mask[:, None, :]
    return torch.where(is_cut_out[..., None], fill_color, images)
