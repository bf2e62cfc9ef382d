"""Reads the layouts in which each image has a mask file, in its own directory or another."""

import os
import re
from collections import Counter
from typing import NamedTuple

from nas_core.core.errors import InputError
from nas_core.data.ingest.description import DatasetDescription, Example
from nas_core.data.ingest.layouts.mask_pairing import MaskPair, MaskPairing
from nas_core.data.ingest.layouts.name_heuristics import (
    SPLIT_BY_WORD,
    is_generic_name,
    look_like_ids,
    parse_role,
    parse_split,
    tokenize_name,
)
from nas_core.data.ingest.messages import (
    format_count,
    format_names,
    format_option,
    make_ambiguity_error,
)
from nas_core.data.ingest.paths import get_base_name

_NUMBER_SUFFIX = re.compile(r"[ _-]\d$")
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_BY_WORD)})(?![a-z])")


class _Rule(NamedTuple):
    """Where masks are and how they are named, in a form that is equal for every split."""

    location_key: str
    pattern: str


_PairsByRule = dict[_Rule, list[MaskPair]]


def read_mask_files(pairing: MaskPairing) -> DatasetDescription:
    """Select the masks that are labels, and describe the images that have them."""
    listing = pairing.listing
    images = listing.filter_by_image_folder(
        sorted(file for series in pairing.image_series for file in series.files)
    )
    pairs_by_rule = _group_by_rule(pairing, _resolve_to_single_images(pairing, set(images)))
    label_rules = _select_label_rules(pairing, pairs_by_rule)
    masks_by_image: dict[str, list[str]] = {}
    for rule in label_rules:
        for pair in pairs_by_rule[rule]:
            masks_by_image.setdefault(pair.images[0], []).append(pair.mask)

    first_pair = pairs_by_rule[label_rules[0]][0]
    layout = f"Images with mask files, such as {first_pair.images[0]} with {first_pair.mask}."
    if merged_count := sum(len(masks) > 1 for masks in masks_by_image.values()):
        layout += f" Several masks are merged for {format_count(merged_count, 'image')}."
    description = DatasetDescription(
        source=listing.source, task="segmentation", layout=layout, examples=[]
    )
    if len(pairs_by_rule) > 1 or listing.options.mask_folder or listing.options.mask_pattern:
        unused_mask_reason = "a mask, of another kind or without an image"
    else:
        unused_mask_reason = "a mask without an image"
    for series in pairing.mask_series:
        description.skip_reasons |= dict.fromkeys(series.files, unused_mask_reason)
    for rule in sorted(pairs_by_rule.keys() - set(label_rules)):
        unused_mask = pairs_by_rule[rule][0].mask
        paths = (pairing.get_location(mask).path for mask in (first_pair.mask, unused_mask))
        description.warnings.append(
            f"Files such as {unused_mask} pair with images by another rule than the training "
            f"masks, so they are not used as labels. If they are labels, set "
            f"{format_option('mask_folder')} to {','.join(dict.fromkeys(paths))!r}."
        )
    _add_examples(description, pairing, images, masks_by_image)
    return description


def find_class_like_directories(pairing: MaskPairing) -> list[str]:
    """Return directories such as benign/ and malignant/ above pairs, but not cities or patients."""
    listing = pairing.listing

    def get_specific_path(file: str) -> str:
        return "/".join(
            name
            for name in listing.get_directories(file)
            if not parse_role(name) and not parse_split(name) and not is_generic_name(name)
        )

    paths_and_splits = {
        (get_specific_path(pair.images[0]), listing.get_split(pair.images[0]))
        for pair in pairing.pairs
        if len(pair.images) == 1
    }
    paths = {path for path, _ in paths_and_splits if path}
    has_several_splits = len({split for _, split in paths_and_splits}) > 1
    # A class would occur in more than one split.
    if not paths or (has_several_splits and len(paths_and_splits) == len(paths) > 1):
        return []
    image_counts = Counter(
        get_specific_path(file) for series in pairing.image_series for file in series.files
    )
    min_count = image_counts.total() / 10
    paths |= {path for path, count in image_counts.items() if path and count > min_count}
    return sorted(paths) if len(paths) > 1 and not look_like_ids(paths) else []


def _add_examples(
    description: DatasetDescription,
    pairing: MaskPairing,
    images: list[str],
    masks_by_image: dict[str, list[str]],
) -> None:
    """Add each of `images` to `description` as an example, as unlabelled, or as skipped."""
    listing = pairing.listing
    labelled_splits = set(map(listing.get_split, masks_by_image))
    unlabelled = []
    for file in images:
        split = listing.get_split(file)
        if masks := masks_by_image.get(file):
            split = split or listing.get_split(masks[0])
            description.examples.append(Example(file, split, masks=tuple(sorted(masks))))
        elif (split in ("val", "test") and split not in labelled_splits) or (
            not split and listing.is_prediction_input(file)
        ):
            unlabelled.append(file)
        else:
            description.skip_reasons[file] = "an image without a mask"
    # Of test/ and test_large/, prefer the one that matches the training images.
    labelled_keys = {pairing.get_location(file).key for file in masks_by_image}
    matching = [file for file in unlabelled if pairing.get_location(file).key in labelled_keys]
    description.unlabelled = matching or unlabelled


def _resolve_to_single_images(pairing: MaskPairing, allowed_images: set[str]) -> list[MaskPair]:
    """Return the pairs with exactly one of `allowed_images` each, or raise if that is ambiguous."""
    options = pairing.listing.options
    pairs = [
        pair._replace(images=images)
        for pair in pairing.pairs
        if (images := [file for file in pair.images if file in allowed_images])
    ]
    if not pairs:
        raise make_ambiguity_error(
            "No mask belongs to an image of that directory.",
            "image_folder",
            (pairing.get_location(file).path for pair in pairing.pairs for file in pair.images),
        )
    named_images = {
        file
        for series in pairing.image_series
        if series.is_named_as_images
        for file in series.files
    }
    for index, pair in enumerate(pairs):
        if len(pair.images) == 1:
            continue
        paths = [pairing.get_location(file).path for file in pair.images]
        if len(set(paths)) < len(paths):
            raise InputError(
                f"{pair.mask} could be the mask of {format_names(pair.images)}. Keep one."
            )
        images = [file for file in pair.images if file in named_images]
        if len(images) != 1:
            problem = f"Several directories have an image for {pair.mask}."
            raise make_ambiguity_error(problem, "image_folder", paths)
        if not options.mask_folder and not options.image_folder:
            candidates = [other.mask for other in pairs if other.images == pair.images]
            candidates += [file for file in pair.images if file not in named_images]
            raise _make_mask_folder_error(pairing, candidates, images[0])
        pairs[index] = pair._replace(images=images)
    return pairs


def _group_by_rule(pairing: MaskPairing, pairs: list[MaskPair]) -> _PairsByRule:
    pairs_by_rule: _PairsByRule = {}
    for pair in pairs:
        pattern = _SPLIT_WORD.sub("", pair.pattern.casefold())
        rule = _Rule(pairing.get_location(pair.mask).key, pattern)
        pairs_by_rule.setdefault(rule, []).append(pair)
    for rule in list(pairs_by_rule):  # A few images have a second object, in x_mask_1.png.
        base_rule = rule._replace(pattern=_NUMBER_SUFFIX.sub("", rule.pattern))
        if len(pairs_by_rule[rule]) < len(pairs_by_rule.get(base_rule, [])):
            pairs_by_rule[base_rule] += pairs_by_rule.pop(rule)

    # If the user selected masks/, that excludes masks/extra/.
    mask_folders = (pairing.listing.options.mask_folder or "").split(",")
    selected_words = [tokenize_name(path) for path in mask_folders]
    exact_rules = {
        rule
        for rule, rule_pairs in pairs_by_rule.items()
        if tokenize_name(pairing.get_location(rule_pairs[0].mask).path) in selected_words
    }
    nested_prefixes = tuple(f"{rule.location_key}/" for rule in exact_rules)
    return {
        rule: rule_pairs
        for rule, rule_pairs in pairs_by_rule.items()
        if rule in exact_rules or not rule.location_key.startswith(nested_prefixes)
    }


def _select_label_rules(pairing: MaskPairing, pairs_by_rule: _PairsByRule) -> list[_Rule]:
    """Return the rules of the training set, or all that the user selected."""
    listing = pairing.listing
    training_rules = [
        rule
        for rule, pairs in pairs_by_rule.items()
        if any(listing.get_split(pair.images[0]) in (None, "train") for pair in pairs)
    ]
    has_mask_options = listing.options.mask_folder or listing.options.mask_pattern
    rules = sorted(
        pairs_by_rule if has_mask_options or not training_rules else training_rules,
        key=lambda rule: (rule not in training_rules, -len(pairs_by_rule[rule])),
    )
    candidates_by_image: dict[str, dict[_Rule, MaskPair]] = {}
    for rule in rules:
        for pair in pairs_by_rule[rule]:
            candidates_by_image.setdefault(pair.images[0], {}).setdefault(rule, pair)
    image = max(candidates_by_image, key=lambda image: len(candidates_by_image[image]))
    _check_single_rule(pairing, image, candidates_by_image[image])
    return rules


def _check_single_rule(pairing: MaskPairing, image: str, candidates: dict[_Rule, MaskPair]) -> None:
    """Raise if `image` has masks by several rules, and the user did not ask to merge them."""
    masks = [pair.mask for pair in candidates.values()]
    location_count = len({rule.location_key for rule in candidates})
    if location_count > 1 and "," not in (pairing.listing.options.mask_folder or ""):
        raise _make_mask_folder_error(pairing, masks, image)
    if location_count < len(candidates):
        patterns = sorted(pair.pattern for pair in candidates.values())
        common_prefix = os.path.commonprefix(patterns)  # noqa: RUF071  # These are not paths.
        if "{}" in common_prefix and tokenize_name(common_prefix):
            patterns.append(f"{common_prefix}*")
        mask_names = format_names(map(get_base_name, masks))
        problem = f"{image} has several masks ({mask_names}). Which are the labels?"
        raise make_ambiguity_error(problem, "mask_pattern", patterns)


def _make_mask_folder_error(pairing: MaskPairing, files: list[str], image: str) -> InputError:
    return make_ambiguity_error(
        f"Several directories pair with the images: {image} has {format_names(files)}. Which "
        "contains the labels?",
        "mask_folder",
        sorted(pairing.get_location(file).path for file in files),
    )
