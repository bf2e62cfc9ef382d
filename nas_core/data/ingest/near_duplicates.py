"""Detects near-duplicate images in linear time, by locality-sensitive hashing.

An image's descriptor is a tiny greyscale copy. Two descriptors are compared by their correlation,
which hardly depends on encoding, size or lighting. Chest X-rays all correlate well, so a distance
is 1 - correlation, divided by the baseline distance between an image and its class's mean. Any two
horizons correlate well too, so near-duplicates must also have similar gradients on both axes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas_core.data.decoding import Pixels
from nas_core.data.splits import Indices

DESCRIPTOR_SIDE = 12
MAX_NEAR_DUPLICATE_DISTANCE = 0.02
MAX_SIMILAR_DISTANCE = 0.08
"""Of any two images that are grouped."""
MAX_CONSECUTIVE_DISTANCE = 0.35
"""Of two images that are grouped because their names are consecutive."""
_MIN_BASELINE_DISTANCE = 0.05
_MIN_GRADIENT_CORRELATION = 0.9
_NEIGHBOUR_COUNT = 8
_HASH_BITS = 24
_HASH_COUNT = 12
_CANONICAL_HASH_COUNT = 2
_CANONICAL_SEED_COUNT = 2
_BLOCK_SIZE = 128
_CHUNK_SIZE = 4096

Floats = NDArray[np.float32]


class SimilarPairs(NamedTuple):
    """Pairs of images by ascending distance, followed by those that match once reoriented."""

    pairs: Indices
    is_consecutive: NDArray[np.bool_]
    is_near_duplicate: NDArray[np.bool_]


def compute_descriptor(image: Image.Image) -> Pixels:
    """Return a flattened greyscale copy of `image` with sides of `DESCRIPTOR_SIDE`."""
    size = DESCRIPTOR_SIDE, DESCRIPTOR_SIDE
    thumbnail = image.convert("L").resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    return np.frombuffer(thumbnail.tobytes(), np.uint8)


def find_similar_pairs(descriptors: Pixels, labels: Indices, frame_order: Indices) -> SimilarPairs:
    """Return the pairs of images that should stay in one split.

    `frame_order` sorts the images by label and name, which makes a video's frames consecutive.
    """
    baselines = _compute_baseline_distances(descriptors, labels)
    results = [_find_pairs(descriptors, baselines, labels, frame_order, _HASH_COUNT)]
    for seed in range(_CANONICAL_SEED_COUNT):
        canonical = _canonicalize_orientation(descriptors, seed)
        similar = _find_pairs(canonical, baselines, labels, frame_order[:0], _CANONICAL_HASH_COUNT)
        # Between classes, such as arrows, an image's orientation may be its label.
        is_same_class = np.diff(labels[similar.pairs])[:, 0] == 0
        results.append(SimilarPairs._make(column[is_same_class] for column in similar))
    return SimilarPairs(*map(np.concatenate, zip(*results, strict=True)))


def _canonicalize_orientation(descriptors: Pixels, seed: int) -> Pixels:
    """Apply to each descriptor the flip and rotation that best matches a smooth random template.

    All eight orientations of an image then give the same result. If two match almost equally
    well, the template of another `seed` breaks the tie.
    """
    grid = np.arange(DESCRIPTOR_SIDE**2).reshape(DESCRIPTOR_SIDE, -1)
    permutations = np.stack(
        [np.rot90(flipped, turns).ravel() for flipped in (grid, grid.T) for turns in range(4)]
    )
    template = np.random.default_rng(seed).standard_normal(grid.shape, "f").cumsum(0).cumsum(1)
    templates = template.ravel()[permutations.argsort(axis=1)].T
    canonical = np.empty_like(descriptors)
    for chunk in _iterate_chunks(len(descriptors)):
        best = (_normalize(descriptors[chunk]) @ templates).argmax(axis=1)
        canonical[chunk] = np.take_along_axis(descriptors[chunk], permutations[best], axis=1)
    return canonical


def _find_pairs(
    descriptors: Pixels, baselines: Floats, labels: Indices, frame_order: Indices, hash_count: int
) -> SimilarPairs:
    consecutive = np.stack([frame_order[:-1], frame_order[1:]], axis=1)
    consecutive = consecutive[labels[frame_order[:-1]] == labels[frame_order[1:]]]
    candidates, neighbour_radii = _find_candidate_pairs(descriptors, baselines, hash_count)
    pairs = np.concatenate([consecutive, np.unique(np.sort(candidates, axis=1), axis=0)])
    distances = np.empty(len(pairs), np.float32)
    for chunk in _iterate_chunks(len(pairs)):
        first, second = _normalize(descriptors[pairs[chunk].T])
        correlations = (first * second).sum(axis=1)
        distances[chunk] = (1 - correlations) / baselines[pairs[chunk]].min(axis=1)
    # In a dense class, such as trousers, a pair must also be closer than its other neighbours.
    thresholds = np.maximum(MAX_NEAR_DUPLICATE_DISTANCE, neighbour_radii[pairs].min(axis=1) / 2)
    thresholds[: len(consecutive)] = MAX_CONSECUTIVE_DISTANCE
    order = np.argsort(distances, kind="stable")
    order = order[distances[order] < thresholds[order]]
    pairs = pairs[order]
    is_near_duplicate = distances[order] < MAX_NEAR_DUPLICATE_DISTANCE
    for chunk in _iterate_chunks(int(is_near_duplicate.sum())):
        gradient_correlations = _correlate_gradients(descriptors[pairs[chunk].T])
        is_near_duplicate[chunk] &= gradient_correlations > _MIN_GRADIENT_CORRELATION
    return SimilarPairs(pairs, order < len(consecutive), is_near_duplicate)


def _correlate_gradients(descriptor_pairs: Pixels) -> Floats:
    """For descriptors [2, N, D], return the lower correlation of their x and y gradients."""
    grids = descriptor_pairs.reshape(2, -1, DESCRIPTOR_SIDE, DESCRIPTOR_SIDE).astype(np.float32)
    first, second = np.stack(
        [np.diff(grids, axis=axis).reshape(2, grids.shape[1], -1) for axis in (2, 3)], axis=1
    )

    def compute_product(left: Floats, right: Floats) -> Floats:
        # The constant makes two images correlate on an axis where neither has a gradient.
        product: Floats = (left * right).sum(axis=2) + DESCRIPTOR_SIDE**2
        return product

    norms = np.sqrt(compute_product(first, first) * compute_product(second, second))
    correlations: Floats = (compute_product(first, second) / norms).min(axis=0)
    return correlations


def _normalize(descriptors: Pixels) -> Floats:
    """Return centred unit vectors, whose dot products are correlations. A blank image gets 0."""
    vectors = descriptors.astype(np.float32)
    vectors -= vectors.mean(axis=-1, keepdims=True)
    norms = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    vectors /= np.where(norms > DESCRIPTOR_SIDE / 2, norms, np.float32(np.inf))
    return vectors


def _iterate_chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, count, _CHUNK_SIZE))


def _compute_baseline_distances(descriptors: Pixels, labels: Indices) -> Floats:
    """Return 1 minus each image's mean correlation with the images of its class."""
    class_means = np.zeros((labels.max() + 1, descriptors.shape[1]), np.float32)
    label_order = np.argsort(labels, kind="stable")
    for chunk in _iterate_chunks(len(labels)):
        rows = label_order[chunk]
        chunk_labels, starts = np.unique(labels[rows], return_index=True)
        class_means[chunk_labels] += np.add.reduceat(_normalize(descriptors[rows]), starts)
    class_means /= np.maximum(1, np.bincount(labels))[:, None]
    baselines = np.empty(len(labels), np.float32)
    for chunk in _iterate_chunks(len(labels)):
        correlations = (_normalize(descriptors[chunk]) * class_means[labels[chunk]]).sum(axis=1)
        baselines[chunk] = 1 - correlations
    return baselines.clip(_MIN_BASELINE_DISTANCE, 1)


def _find_candidate_pairs(
    descriptors: Pixels, baselines: Floats, hash_count: int
) -> tuple[Indices, Floats]:
    """Return pairs within `MAX_SIMILAR_DISTANCE`, and each image's neighbour radius.

    The radius is the distance to the `_NEIGHBOUR_COUNT`th nearest neighbour. The images are sorted
    by each of `hash_count` hashes, and all pairs within a block of that order are compared.
    """
    pairs = [np.empty((0, 2), np.int64)]
    radii = np.full(len(descriptors), np.inf, np.float32)
    for order in _sort_by_hashes(descriptors, hash_count):
        for start in range(0, len(order), _BLOCK_SIZE):
            rows = order[start : start + _BLOCK_SIZE]
            correlations = _compute_correlation_matrix(descriptors[rows])
            np.fill_diagonal(correlations, -np.inf)
            block_baselines = baselines[rows]
            # Most images have no near neighbour, which their best correlation shows more cheaply.
            max_distances = MAX_SIMILAR_DISTANCE * block_baselines
            close = np.flatnonzero(1 - correlations.max(axis=1) < max_distances)
            if not len(close):
                continue
            pair_baselines = np.minimum.outer(block_baselines[close], block_baselines)
            distances = (1 - correlations[close]) / pair_baselines
            has_match = distances.min(axis=1) < MAX_SIMILAR_DISTANCE
            matched_rows = rows[close[has_match]]
            distances = distances[has_match]
            # All pairs could be too many. The nearest match finds a near-duplicate, and the first
            # match connects a cluster.
            nearest_matches = distances.argmin(axis=1)
            first_matches = (distances < MAX_SIMILAR_DISTANCE).argmax(axis=1)
            for matches in (nearest_matches, first_matches):
                pairs.append(np.stack([matched_rows, rows[matches]], axis=1))
            nearest_distances = np.sort(distances, axis=1)[:, :_NEIGHBOUR_COUNT]
            radii[matched_rows] = np.minimum(radii[matched_rows], nearest_distances[:, -1])
    return np.concatenate(pairs), radii


def _compute_correlation_matrix(descriptors: Pixels) -> Floats:
    """Multiply in batches too small for BLAS threads, which spin-wait on a busy machine."""
    vectors = _normalize(descriptors)
    batches = np.resize(vectors, (_BLOCK_SIZE // 8, 8, vectors.shape[1]))
    products: Floats = (batches @ vectors.T.copy()).reshape(_BLOCK_SIZE, -1)[: len(vectors)]
    return products


def _sort_by_hashes(descriptors: Pixels, hash_count: int) -> Iterator[Indices]:
    """Return the order of the images under each of `hash_count` random-hyperplane hashes."""
    shape = descriptors.shape[1], hash_count * _HASH_BITS
    hyperplanes = np.random.default_rng(0).standard_normal(shape, "f")
    centre = _normalize(descriptors[:: 1 + len(descriptors) // _CHUNK_SIZE]).mean(axis=0)
    hashes = np.empty((len(descriptors), hash_count), np.uint32)
    for chunk in _iterate_chunks(len(descriptors)):
        bits = (_normalize(descriptors[chunk]) - centre) @ hyperplanes > 0
        hashes[chunk] = bits.reshape(-1, hash_count, _HASH_BITS) @ (1 << np.arange(_HASH_BITS))
    return (np.argsort(column, kind="stable") for column in hashes.T)
