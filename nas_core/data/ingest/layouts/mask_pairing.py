"""Finds which files are masks, and the image that each belongs to, by names and by content."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from nas_core.data.ingest.layouts.file_series import FileSeries, IdExtractor, group_into_series
from nas_core.data.ingest.layouts.listing import (
    ROOT_DIRECTORY,
    DatasetListing,
    Directories,
    matches_directory_option,
)
from nas_core.data.ingest.layouts.name_heuristics import (
    is_generic_name,
    parse_split,
    strip_split_words,
)
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem
from nas_core.data.patterns import NamePattern

_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_MAX_CANDIDATE_COUNT = 24

_MatchKey = tuple[Directories, str]
"""The directories that an image and its mask must share, and their normalized id."""


class Location(NamedTuple):
    """The directories that distinguish masks from images, or one version of the images."""

    key: str
    """Equal across splits, as for train_masks and val_masks."""
    path: str
    """As the value of an option."""


class MaskPair(NamedTuple):
    """A mask and the images that it may belong to."""

    mask: str
    images: list[str]
    """More than one if several directories have an image of that name."""
    pattern: str
    """How the mask is named, as a value of the option `mask_pattern`."""


@dataclass
class MaskPairing:
    """A partition of a dataset's image files into images and masks, and the pairs between them."""

    listing: DatasetListing
    mask_series: list[FileSeries]
    image_series: list[FileSeries]
    pairs: list[MaskPair]
    shared_directories: set[str]
    """Case-folded names that occur above both images and masks, such as a class or a city."""

    def get_location(self, file: str) -> Location:
        """Return the directories of `file` that are neither shared nor just a split."""
        directories = self.listing.get_directories(file)
        names = [
            name
            for name in directories
            if name.casefold() not in self.shared_directories and strip_split_words(name)
        ]
        split_names = list(filter(parse_split, directories))
        path = "/".join(names or split_names[:1]) or ROOT_DIRECTORY
        return Location("/".join(map(strip_split_words, names)), path)

    @property
    def is_certain(self) -> bool:
        """If False, the masks may be a class of drawings that is numbered like another class."""
        if any(get_parent(pair.mask) == get_parent(pair.images[0]) for pair in self.pairs):
            return True
        paired_files = {file for pair in self.pairs for file in (pair.mask, *pair.images)}
        return any(
            series.is_named_as_masks(has_image_directory=True)
            and not paired_files.isdisjoint(series.files)
            for series in self.mask_series
        ) or any(
            series.is_named_as_images and not paired_files.isdisjoint(series.files)
            for series in self.image_series
        )


def find_mask_pairing(listing: DatasetListing) -> MaskPairing | None:
    """Try each way to distinguish masks from images, and return the one that pairs most images."""
    all_series = group_into_series(listing, listing.images)
    has_image_directory = any(series.directory_role == "image" for series in all_series)
    by_name = {series for series in all_series if series.is_named_as_masks(has_image_directory)}
    by_name_or_content = by_name | {
        series for series in all_series if not series.is_named_as_images and series.looks_like_masks
    }
    hypotheses = [by_name] if by_name == by_name_or_content else [by_name_or_content, by_name]
    candidates = []
    for masks in hypotheses:
        pairing = _pair_series(listing, *_partition_series(all_series, masks))
        pairing.pairs = [pair for pair in pairing.pairs if _matches_options(pair, pairing)]
        candidates.append(pairing)
    has_mask_options = bool(listing.options.mask_folder or listing.options.mask_pattern)
    if has_mask_options:
        candidates += [_pair_by_options(listing, pairing.mask_series) for pairing in candidates]
    best = max(candidates, key=lambda pairing: len({pair.images[0] for pair in pairing.pairs}))
    if not has_mask_options:  # Blank images and drawings that pair with nothing are not masks.
        paired_masks = {pair.mask for pair in best.pairs}
        masks = {
            series
            for series in best.mask_series
            if series in by_name or not paired_masks.isdisjoint(series.files)
        }
        best.mask_series, best.image_series = _partition_series(all_series, masks)
    return best if best.pairs else None


def _partition_series(
    all_series: list[FileSeries], masks: set[FileSeries]
) -> tuple[list[FileSeries], list[FileSeries]]:
    mask_series = [series for series in all_series if series in masks]
    image_series = [series for series in all_series if series not in masks]
    return mask_series, image_series


def _matches_options(pair: MaskPair, pairing: MaskPairing) -> bool:
    mask_folder = pairing.listing.options.mask_folder
    mask_pattern = pairing.listing.options.mask_pattern
    if mask_pattern and mask_pattern.casefold() != pair.pattern.casefold():
        return False
    if mask_folder == ROOT_DIRECTORY:
        return not pairing.get_location(pair.mask).key
    return not mask_folder or matches_directory_option(get_parent(pair.mask), mask_folder)


def _pair_by_options(listing: DatasetListing, detected_masks: list[FileSeries]) -> MaskPairing:
    """Pair the files that the options select as masks. `detected_masks` are never images."""
    mask_folder = listing.options.mask_folder or ROOT_DIRECTORY
    mask_pattern = listing.options.mask_pattern
    pattern = NamePattern(mask_pattern or "{}")
    mask_files = [
        file
        for file in listing.images
        if pattern.capture(file) and matches_directory_option(get_parent(file), mask_folder)
    ]
    mask_series = group_into_series(listing, mask_files)
    if mask_pattern:
        for series in mask_series:
            series.id_extractors = [lambda file: get_base_name(pattern.capture(file) or "")]
    detected_files = (series.files for series in detected_masks)
    image_files = sorted(set(listing.images).difference(mask_files, *detected_files))
    image_series = group_into_series(listing, image_files)
    pairing = _pair_series(listing, mask_series, image_series, check_plausibility=False)
    if mask_pattern:
        pairing.pairs = [pair._replace(pattern=mask_pattern) for pair in pairing.pairs]
    pairing.mask_series += detected_masks
    return pairing


def _pair_series(
    listing: DatasetListing,
    mask_series: list[FileSeries],
    image_series: list[FileSeries],
    check_plausibility: bool = True,
) -> MaskPairing:
    if not mask_series or not image_series:
        return MaskPairing(listing, mask_series, image_series, [], set())
    image_directories = _list_directory_names(listing, image_series)
    mask_directories = _list_directory_names(listing, mask_series)
    # A directory that both sides have, such as a class or a city, must be equal within a pair.
    shared_directories = {
        name
        for name in set.union(*image_directories) & set.union(*mask_directories)
        if not parse_split(name) and (not is_generic_name(name) or any(map(str.isdigit, name)))
    }
    scope_directories = shared_directories - set.intersection(*image_directories)
    index = _ImageIndex(listing, image_series, scope_directories)
    series_by_image = {file: series for series in image_series for file in series.files}
    pairs = []
    for series in mask_series:
        series_pairs = index.match_series(series)
        if not check_plausibility or _is_plausible(series, series_pairs, series_by_image):
            pairs += series_pairs
    pairs = _resolve_split_conflicts(listing, pairs)
    return MaskPairing(listing, mask_series, image_series, pairs, shared_directories)


def _list_directory_names(listing: DatasetListing, all_series: list[FileSeries]) -> list[set[str]]:
    """Return the case-folded components of each distinct directory of `all_series`."""
    paths = {listing.get_directories(file) for series in all_series for file in series.files}
    return [{name.casefold() for name in path} for path in paths]


class _ImageIndex:
    """Images by scope and id. A file's scope is its directories among `scope_directories`."""

    def __init__(
        self, listing: DatasetListing, image_series: list[FileSeries], scope_directories: set[str]
    ) -> None:
        self._listing = listing
        self._scope_directories = scope_directories
        self._images_by_scope: dict[Directories, list[str]] = {}
        self._costs_by_key: dict[_MatchKey, dict[str, int]] = {}
        """For each image with the key, the index of the first extractor that gives that key."""
        for series in image_series:
            for file in series.files:
                self._images_by_scope.setdefault(self._get_scope(file), []).append(file)
            for cost, extract_id in enumerate(series.id_extractors):
                for file in series.files:
                    key = self._get_key(file, extract_id)
                    self._costs_by_key.setdefault(key, {}).setdefault(file, cost)
        self._costs_by_key.pop(((), ""), None)  # An empty key would match anything.

    def match_series(self, masks: FileSeries) -> list[MaskPair]:
        """Return a pair for each of `masks` that matches an image."""
        results = [self._match_by_id(masks, extract_id) for extract_id in masks.id_extractors]
        # Prefer the extractor that removes least: 'cat_7' without 'cat' would match 'dog_7'.
        max_pair_count = max(map(len, results))
        pairs = next(result for result in results if 4 * len(result) >= max_pair_count)
        if not pairs and masks.directory_role == "mask":
            return self._match_by_scope(masks)
        return pairs

    def _match_by_id(self, masks: FileSeries, extract_id: IdExtractor) -> list[MaskPair]:
        return [
            MaskPair(mask, images, _infer_pattern(mask, extract_id))
            for mask in masks.files
            if (images := self._find_best_images(mask, extract_id))
        ]

    def _match_by_scope(self, masks: FileSeries) -> list[MaskPair]:
        """Match the layout with one directory per image, and one mask per object."""
        pairs = []
        for mask in masks.files:
            scope = self._get_scope(mask)
            images = self._images_by_scope.get(scope, [])
            if scope and len(images) == 1:
                pairs.append(MaskPair(mask, images, "{}/*/*"))
        return pairs

    def _find_best_images(self, mask: str, extract_id: IdExtractor) -> list[str]:
        """Return, for each directory of the mask's split, the matches with the lowest cost."""
        costs = self._costs_by_key.get(self._get_key(mask, extract_id), {})
        if len(costs) > _MAX_CANDIDATE_COUNT:
            return []
        get_split = self._listing.get_split
        split = get_split(mask)
        images = [file for file in costs if not split or get_split(file) in (split, None)]
        if len(images) < 2:
            return images
        # Prefer an exact id: tile_-1 and tile_1 have the same key, and so have 01 and 1.
        ranks = {file: (costs[file], get_stem(file) != extract_id(mask)) for file in images}
        best_ranks: dict[str, tuple[int, bool]] = {}
        for file in sorted(images, key=ranks.__getitem__):
            best_ranks.setdefault(get_parent(file), ranks[file])
        return [file for file in images if ranks[file] == best_ranks[get_parent(file)]]

    def _get_scope(self, file: str) -> Directories:
        names = map(str.casefold, self._listing.get_directories(file))
        return tuple(name for name in names if name in self._scope_directories)

    def _get_key(self, file: str, extract_id: IdExtractor) -> _MatchKey:
        tokens = _TOKEN.findall(extract_id(file).casefold())
        return self._get_scope(file), " ".join(token.lstrip("0") or "0" for token in tokens)


def _is_plausible(
    masks: FileSeries, pairs: list[MaskPair], series_by_image: dict[str, FileSeries]
) -> bool:
    """Classes that are each numbered from 1 also pair, and one of them may be of drawings."""
    is_named_as_masks = masks.is_named_as_masks(has_image_directory=True)
    if not is_named_as_masks and 2 * len(pairs) <= len(masks.files):
        return False
    images = {image for pair in pairs for image in pair.images}
    image_series = {series_by_image[image] for image in images}
    if any(series.is_named_as_images for series in image_series):
        return True
    max_images_per_mask = 1 if all(series.looks_like_masks for series in image_series) else 2
    if any(len(pair.images) > max_images_per_mask for pair in pairs):
        return False
    return is_named_as_masks or 2 * len(images) > min(len(series.files) for series in image_series)


def _resolve_split_conflicts(listing: DatasetListing, pairs: list[MaskPair]) -> list[MaskPair]:
    """If train/1.jpg and test/1.jpg both exist, a mask outside any split is for training."""
    if all(len(set(map(listing.get_split, pair.images))) == 1 for pair in pairs):
        return pairs
    resolved = []
    for pair in pairs:
        split = listing.get_split(pair.mask) or "train"
        images = [file for file in pair.images if (listing.get_split(file) or "train") == split]
        if images:
            resolved.append(pair._replace(images=images))
    return resolved


def _infer_pattern(mask: str, extract_id: IdExtractor) -> str:
    """Return the value of the option `mask_pattern` that describes the name of `mask`."""
    stem = get_stem(mask)
    image_id = extract_id(mask)
    if not image_id:
        return f"{{}}/{stem}"
    if image_id in stem:
        return stem.replace(image_id, "{}", 1)
    extra_tokens = [token for token in _TOKEN.findall(stem) if token not in image_id]
    return "*".join(["{}", *extra_tokens, ""])
