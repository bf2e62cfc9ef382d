"""Resolves a table's reference to an image, which may omit directories, extension or zeros."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from nas_core.data.decoding import IMAGE_SUFFIXES
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem
from nas_core.schema.reports import Split

_INTEGER = re.compile(r"0*(\d+?)(?:[.,]0+)?")
_MAX_CANDIDATE_COUNT = 16


def normalize_integer(cell: str) -> str:
    """Convert '007' and '7.0' to '7', as a spreadsheet may have done. Other text is unchanged."""
    match = _INTEGER.fullmatch(cell) if len(cell) < 40 else None
    return match[1] if match else cell


class ImageResolver:
    """An index of image files by their normalized stems."""

    def __init__(self, listing: DatasetListing, images: list[str]) -> None:
        self._listing = listing
        self._directory_names = {_get_directory_name(file) for file in listing.images} - {""}
        self._files_by_stem: dict[str, list[str]] = {}
        self._files_by_suffix: dict[tuple[str, ...], list[str]] = {}
        """Files that share a stem, by that stem and their directories from the innermost on."""
        self._splits_share_stems = False
        for file in images:
            stem = normalize_integer(get_stem(file).casefold())
            self._files_by_stem.setdefault(stem, []).append(file)
        for stem, files in self._files_by_stem.items():
            if len(files) == 1:
                continue
            for file in files:
                for suffix in _iterate_path_suffixes(stem, file.casefold()):
                    self._files_by_suffix.setdefault(suffix, []).append(file)
            self._splits_share_stems |= len(set(map(listing.get_split, files))) > 1

    def has_stem(self, reference: str) -> bool:
        """Return whether some image has the stem of `reference`."""
        _, stem = _parse_reference(reference)
        return stem in self._files_by_stem

    def resolve(
        self,
        reference: str,
        split: Split | None,
        table_path: str,
        directory_hints: Iterable[str] = (),
    ) -> list[str]:
        """Return the images that best match `reference`: none, one, or several if it is ambiguous.

        One of `directory_hints` may be the name of the image's directory.
        """
        path, stem = _parse_reference(reference)
        files = self._files_by_stem.get(stem, [])
        has_known_directory = get_base_name(get_parent(path)) in self._directory_names
        if has_known_directory:
            files = self._match_longest_suffix(path, stem)
        elif len(files) > 1:
            keys = ((stem, hint.casefold()) for hint in directory_hints)
            files = next(filter(None, map(self._files_by_suffix.get, keys)), files)
        if len(files) > _MAX_CANDIDATE_COUNT:
            return files
        if self._splits_share_stems and not has_known_directory:
            files = self._filter_by_split(files, split)
        if len(files) < 2:
            return files
        table_parts = table_path.casefold().split("/")

        def score_file(file: str) -> tuple[bool, bool, int]:
            parts = file.casefold().split("/")
            is_exact_name = get_base_name(path) in (parts[-1], get_stem(parts[-1]))
            common_depth = _count_common_prefix(parts, table_parts)
            return self._is_in_split(file, split), is_exact_name, common_depth

        best_score = max(map(score_file, files))
        files = [file for file in files if score_file(file) == best_score]
        are_identical = len(set(map(self._listing.source.read_bytes, files))) == 1
        return files[:1] if are_identical else files

    def _match_longest_suffix(self, path: str, stem: str) -> list[str]:
        """Return the images that share the most directories with `path`, the innermost at least."""
        files = self._files_by_stem.get(stem, [])
        if len(files) < 2:
            directory_name = get_base_name(get_parent(path))
            return [file for file in files if _get_directory_name(file) == directory_name]
        files = []
        for suffix in _iterate_path_suffixes(stem, path):
            if suffix not in self._files_by_suffix:
                # If every other patient has a study1/view.jpg, this patient's is missing.
                return files if len(files) <= _MAX_CANDIDATE_COUNT else []
            files = self._files_by_suffix[suffix]
        return files

    def _filter_by_split(self, files: list[str], split: Split | None) -> list[str]:
        """If each split counts from 1, a missing training image must not match a test image."""
        matches = [file for file in files if self._is_in_split(file, split)]
        if not matches and split == "val":
            return self._filter_by_split(files, "train")
        return matches

    def _is_in_split(self, file: str, split: Split | None) -> bool:
        return (self._listing.get_split(file) or "train") == (split or "train")


def _parse_reference(reference: str) -> tuple[str, str]:
    """Return the normalized path and stem."""
    path = unicodedata.normalize("NFC", reference).replace("\\", "/").casefold()
    stem = get_stem(path) if path.endswith(IMAGE_SUFFIXES) else get_base_name(path)
    return path, normalize_integer(stem)


def _get_directory_name(file: str) -> str:
    return get_base_name(get_parent(file)).casefold()


def _iterate_path_suffixes(stem: str, path: str) -> Iterator[tuple[str, ...]]:
    directories = get_parent(path).split("/")[::-1]
    return ((stem, *directories[:depth]) for depth in range(1, len(directories) + 1))


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    for index, (left, right) in enumerate(zip(first, second, strict=False)):
        if left != right:
            return index
    return min(len(first), len(second))
