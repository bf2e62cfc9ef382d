"""Groups images into series, and estimates whether a series consists of masks.

A series is the files of one directory that follow one naming scheme, and so have one role.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from PIL import Image

from nas_core.data.decoding import UnreadableImageError, open_image
from nas_core.data.ingest.layouts.listing import DatasetListing, Directories
from nas_core.data.ingest.layouts.name_heuristics import (
    MASK_WORD_REGEX,
    Role,
    is_generic_name,
    parse_role,
)
from nas_core.data.ingest.paths import get_stem
from nas_core.data.sources import Source

_SAMPLED_FILE_COUNT = 5
_SAMPLED_SIDE = 256
_MAX_MASK_COLOUR_COUNT = 32
_MIN_MASK_SCORE = 0.85
_MIN_NAMED_MASK_SCORE = 0.6
"""The lower threshold for files whose names also suggest masks."""
_MAX_DISTINCT_SIBLINGS = 4
"""More directories whose names differ only in their numbers are treated as one."""
_MIN_PREFIX_FRACTION = 0.25
_MIN_WORD_SUFFIX_FRACTION = 0.1
_MIN_NUMBER_SUFFIX_FRACTION = 0.9
_MAX_SAMPLED_NAME_COUNT = 1000

_PREFIX = re.compile(r"[^\W\d_]+(?:[ _.-]+|(?=\d)|$)")
_DELIMITED_TOKEN = re.compile(r"[ _.-]+[^ _.-]+")
_MASK_TOKEN_REGEX = rf"[ _.-]*(?<![a-z])(?:{MASK_WORD_REGEX})(?![a-z])"
_NUMBERED_MASK_TOKEN = re.compile(rf"{_MASK_TOKEN_REGEX}(?:[ _-]\d$)?", re.IGNORECASE)
_DIGITS = re.compile(r"\d+")

IdExtractor = Callable[[str], str]
"""Returns the part of a file's name that an image and its mask have in common."""


@dataclass(eq=False)
class FileSeries:
    """Files with the same directories, name prefix, name suffix and extension."""

    source: Source
    directories: Directories
    prefix: str
    suffix: str
    mask_token: str
    """A word such as 'mask', at any position in the names."""
    files: list[str]

    @cached_property
    def id_extractors(self) -> list[IdExtractor]:
        """The candidate extractors, from the whole stem to the smallest part of it."""
        suffix_starts = [token.start() for token in _DELIMITED_TOKEN.finditer(self.suffix)]
        regexes = [re.escape(self.suffix[start:]) + "$" for start in reversed(suffix_starts)]
        if self.mask_token:
            regexes += [_MASK_TOKEN_REGEX, _NUMBERED_MASK_TOKEN.pattern]
        if self.prefix:
            prefix_regex = f"^{re.escape(self.prefix)}"
            regexes += [prefix_regex, *(f"{prefix_regex}|{regex}" for regex in regexes)]
        patterns = [re.compile(regex, re.IGNORECASE) for regex in regexes]
        return [get_stem, *(partial(_remove_from_stem, pattern) for pattern in patterns)]

    @cached_property
    def directory_role(self) -> Role | None:
        """The role of the innermost directory that has one."""
        return next(filter(None, map(parse_role, reversed(self.directories))), None)

    @property
    def is_named_as_images(self) -> bool:
        """Whether the directories or the names denote images."""
        if self.mask_token:
            return False
        return (self.directory_role or parse_role(self.prefix + self.suffix)) == "image"

    def is_named_as_masks(self, has_image_directory: bool) -> bool:
        """Return whether the directories or the names denote masks, and that is plausible.

        Photos of people in masks are excluded by their pixels, unless the directories are plainly
        masks/ and images/.
        """
        if not self.mask_token and self.directory_role != "mask":
            return False
        roles = {parse_role(name) for name in self.directories[-2:] if is_generic_name(name)}
        if has_image_directory and roles - {None} == {"mask"}:
            return True
        return self._mask_score >= _MIN_NAMED_MASK_SCORE

    @property
    def looks_like_masks(self) -> bool:
        """Whether the pixels alone suggest masks."""
        return self._mask_score >= _MIN_MASK_SCORE

    @cached_property
    def _mask_score(self) -> float:
        return _score_files(self.source, self.files)


def look_like_masks(source: Source, files: list[str]) -> bool:
    """Return whether the pixels of `files` alone suggest masks."""
    return _score_files(source, files) >= _MIN_MASK_SCORE


def group_into_series(listing: DatasetListing, files: list[str]) -> list[FileSeries]:
    """Partition `files` into series."""
    templates = _find_directory_templates(listing, files)
    files_by_template: dict[Directories, list[str]] = {}
    for file in files:
        files_by_template.setdefault(templates[listing.get_directories(file)], []).append(file)
    common_suffixes = {
        suffix
        for members in [files, *files_by_template.values()]
        for suffix in _find_common_suffixes(members)
    }
    files_by_key: dict[tuple[Directories, str, str, str, str], list[str]] = {}
    for template, members in files_by_template.items():
        stems = [get_stem(file).casefold() for file in members]
        prefix_counts = Counter(map(_get_prefix, stems))
        for file, stem in zip(members, stems, strict=True):
            prefix = _get_prefix(stem)
            if prefix_counts[prefix] < _MIN_PREFIX_FRACTION * len(members):
                prefix = ""
            suffix = ""
            if common_suffixes:
                suffix = next(filter(common_suffixes.__contains__, _list_suffixes(stem)), "")
            mask_token = match[0] if (match := _NUMBERED_MASK_TOKEN.search(stem)) else ""
            extension = file.rpartition(".")[2].lower()
            key = template, prefix, suffix, mask_token, extension
            files_by_key.setdefault(key, []).append(file)
    return [FileSeries(listing.source, *key[:4], members) for key, members in files_by_key.items()]


def _remove_from_stem(pattern: re.Pattern[str], file: str) -> str:
    return pattern.sub("", get_stem(file)).strip(" _.-")


def _find_directory_templates(
    listing: DatasetListing, files: list[str]
) -> dict[Directories, Directories]:
    """Replace the numbers in many similar directory names, such as one per patient, by '#'."""
    paths = set(map(listing.get_directories, files))
    templates = {}
    for name in {name for path in paths for name in path}:
        template = _DIGITS.sub("#", name)
        templates[name] = "#" if template.count("#") > 3 else template  # Such as a UUID.
    sibling_counts = Counter(templates.values())
    replacements = {
        name: template
        for name, template in templates.items()
        if sibling_counts[template] > _MAX_DISTINCT_SIBLINGS
    }
    return {path: tuple(replacements.get(name, name) for name in path) for path in paths}


def _get_prefix(stem: str) -> str:
    return match[0] if (match := _PREFIX.match(stem)) else ""


def _list_suffixes(stem: str) -> list[str]:
    """Return the last three tokens, the last two, and the last."""
    return [stem[token.start() :] for token in list(_DELIMITED_TOKEN.finditer(stem))[-3:]]


def _find_common_suffixes(files: list[str]) -> list[str]:
    """Return the words that many names end in, and the numbers that nearly all do."""
    sample = files
    if len(files) > _MAX_SAMPLED_NAME_COUNT:
        sample = random.Random(0).sample(files, _MAX_SAMPLED_NAME_COUNT)
    stems = (get_stem(file).casefold() for file in sample)
    counts = Counter(suffix for stem in stems for suffix in _list_suffixes(stem))
    common_suffixes = []
    for suffix, count in counts.items():
        has_letters = re.search("[a-z]", suffix)
        min_fraction = _MIN_WORD_SUFFIX_FRACTION if has_letters else _MIN_NUMBER_SUFFIX_FRACTION
        if count >= max(2, min_fraction * len(sample)):
            common_suffixes.append(suffix)
    return common_suffixes


def _score_files(source: Source, files: list[str]) -> float:
    """Return the lowest mask score in a sample, ignoring one outlier if it has over three files."""
    sample = files[:: math.ceil(len(files) / _SAMPLED_FILE_COUNT)]
    max_outlier_count = 1 if len(sample) > 3 else 0
    scores: list[float] = []
    for file in sample:
        with suppress(UnreadableImageError), open_image(source.read_bytes(file)) as image:
            scores.append(_compute_mask_score(image))
        if sum(score < _MIN_NAMED_MASK_SCORE for score in scores) > max_outlier_count:
            return 0
    return sorted(scores)[min(max_outlier_count, len(scores) - 1)] if scores else 0


def _compute_mask_score(image: Image.Image) -> float:
    """Return a score near 1 for a mask, and near 0 for a photo."""
    image.draft(None, (_SAMPLED_SIDE, _SAMPLED_SIDE))
    is_lossy = image.format in ("JPEG", "MPO")
    step = 1 + max(image.size) // _SAMPLED_SIDE
    rows = [image.crop((0, top, image.width, top + 1)) for top in range(0, image.height, step)]
    pixels = np.atleast_3d(np.concatenate([np.asarray(row) for row in rows]))
    colours = pixels[::2, ::step] @ (256 ** np.arange(pixels.shape[2]))
    max_colour_count = min(_MAX_MASK_COLOUR_COUNT, max(4, colours.size / 4))
    if not is_lossy and len(np.unique(colours)) <= max_colour_count:
        return 1
    uniform_fraction = 0.0
    if image.width > 1:
        uniform_fraction = float((pixels[:, 1:] == pixels[:, :-1]).all(axis=2).mean())
    # With soft edges or JPEG, a mask is still nearly black or white. A dark photo is not uniform.
    saturated_fraction = 0.0
    if image.mode in ("L", "RGB", "RGBA") and uniform_fraction > 0.25:
        saturated_fraction = float(((pixels < 24) | (pixels > 232)).all(axis=2).mean())
    # JPEG also makes a photo's sky uniform.
    return max(saturated_fraction, uniform_fraction * (0.8 if is_lossy else 1))
