"""Maps the codes in a dataset's masks to named classes, or to void."""

import re
from dataclasses import dataclass

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.decoding import VOID, Pixels
from nas_core.data.ingest.description import DatasetDescription, LabelMap
from nas_core.data.ingest.masks.histogram import (
    BLUR_TOLERANCE,
    MAX_INDEX_VALUE,
    MaskHistogram,
    MaskLevels,
    find_levels,
)
from nas_core.data.ingest.messages import format_names, format_option, make_ambiguity_error
from nas_core.data.limits import MAX_MASK_CLASS_COUNT, check_class_count
from nas_core.data.mask_codes import (
    COLOUR_FLAG,
    Codes,
    MaskFile,
    compute_colour_distance,
    encode_colours,
    encode_runs,
    format_code,
)
from nas_core.data.options import NONE

_VOID_NAME = re.compile(r"_*(void|ignored?|unlabell?ed)_*", re.IGNORECASE)
_MAX_OUTLIER_COLOUR_FRACTION = 0.001
_JPEG_HINT = "JPEG blurs small values; save masks as PNG."
_UNNAMED_CODE_HINT = (
    f"To ignore it, add it to {format_option('ignore_values')}. To import without class names, "
    f"set {format_option('label_file')} to none."
)


@dataclass(frozen=True)
class MaskClassMapping:
    """Converts masks to class indices."""

    names: list[str]
    index_by_code: dict[int, int]
    """The class index of each drawn code, or `VOID`."""
    use_palette_colours: bool
    """Whether a palette's colours identify the classes, rather than its indices."""
    is_blurred: bool
    summary: str
    """Sentences for the report that explain the mapping."""

    @property
    def class_codes(self) -> list[int]:
        """One code for each class."""
        code_by_index = {index: code for code, index in self.index_by_code.items()}
        return [code_by_index[index] for index in range(len(self.names))]

    def map_to_indices(self, mask: MaskFile) -> Pixels:
        """Return the class index of each pixel of `mask`."""
        indices = np.empty(mask.size, np.uint8)
        for rows, strip in mask.iterate_codes():
            indices[rows] = self._map_strip(strip, mask.palette)
        return indices

    def _map_strip(self, strip: Codes, palette: Codes | None) -> Pixels:
        values, _, lengths = encode_runs(strip)
        codes, inverse = np.unique(values, return_inverse=True)
        if self.use_palette_colours and palette is not None:
            codes = palette[codes]
        distances = compute_colour_distance(codes[:, None], list(self.index_by_code))
        classes = np.array(list(self.index_by_code.values()), np.uint8)[distances.argmin(axis=1)]
        # Two blurred levels are thresholded. With more, a blend could belong to any of them.
        if not self.is_blurred or len(self.index_by_code) > 2:
            classes[distances.min(axis=1) > _get_tolerance(self.is_blurred)] = VOID
        indices: Pixels = classes[inverse].repeat(lengths).reshape(strip.shape)
        return indices


def build_class_mapping(
    histogram: MaskHistogram, description: DatasetDescription, ignored_values: set[str]
) -> MaskClassMapping:
    """Derive the classes from the masks' `histogram`, the label map and `ignored_values`."""
    label_map = description.label_map
    subject = f"The masks in {description.source.name}"
    entries = label_map.entries if label_map else ()
    names_by_colour = {
        int(encode_colours(entry.colour)): entry.name for entry in entries if entry.colour
    }
    use_palette_colours = histogram.should_use_palette_colours(names_by_colour)
    named_codes = names_by_colour or (label_map.names_by_value if label_map else {})
    levels = find_levels(histogram, use_palette_colours, named_codes)
    _check_discrete_levels(levels, histogram, subject)
    summary = [_describe_levels(levels, histogram.has_palettes and not use_palette_colours)]

    codes = list(levels.pixel_counts)
    merges_1_and_255 = _should_merge_1_and_255(codes, histogram, label_map, ignored_values)
    if merges_1_and_255:
        summary.append("No mask has both 1 and 255, so both are treated as the foreground.")
        codes = [0, 255]

    ignored_codes = {code for code in codes if _get_code_aliases(code) & ignored_values}
    is_coloured = bool(names_by_colour) and (
        levels.has_colours or _match_colours(codes, names_by_colour, levels.is_blurred)
    )
    if label_map and is_coloured:
        names = _name_by_colour(levels, names_by_colour, ignored_codes, subject, label_map.origin)
    elif label_map and not levels.has_colours:
        names = _name_by_value(codes, label_map, ignored_codes, subject)
    else:
        if label_map:
            description.warnings.append(f"{label_map.origin} has no colours, so it is not used.")
        label_map = None
        names = _make_default_names(codes)
    if merges_1_and_255:
        names = {0: names[0], 1: names[255]} | names
    if label_map:
        summary.append(f"Class names are from {label_map.origin}.")
        description.metadata_files.add(label_map.origin)

    void_codes = _find_void_codes(names, codes, ignored_values)
    if VOID in void_codes - ignored_codes and VOID not in names:
        fraction = levels.pixel_counts[VOID] / histogram.total_pixel_count
        description.warnings.append(
            f"The mask value 255 ({fraction:.1%} of the pixels) is treated as void, and ignored."
        )
    names |= {code: format_code(code) for code in codes if code not in names}
    if void_codes:
        void_names = dict.fromkeys(names[code] for code in sorted(void_codes))
        summary.append(f"Ignored in the loss and the metrics: {format_names(void_names)}.")
    _check_two_classes({code: names[code] for code in codes}, void_codes, histogram, subject)

    classes = list(dict.fromkeys(name for code, name in names.items() if code not in void_codes))
    check_class_count(description.source.name, len(classes), MAX_MASK_CLASS_COUNT)
    index_by_code = {
        code: VOID if code in void_codes else classes.index(name) for code, name in names.items()
    }
    return MaskClassMapping(
        classes, index_by_code, use_palette_colours, levels.is_blurred, " ".join(summary)
    )


def _get_tolerance(is_blurred: bool) -> int:
    return BLUR_TOLERANCE if is_blurred else 0


def _should_merge_1_and_255(
    codes: list[int], histogram: MaskHistogram, label_map: LabelMap | None, ignored_values: set[str]
) -> bool:
    """Detect binary masks of which some store the foreground as 1, and others as 255."""
    if codes != [0, 1, 255] or histogram.mixes_1_and_255 or ignored_values & {NONE, "255"}:
        return False
    return not label_map or label_map.names_by_value.keys() - {0} in (set(), {1}, {255})


def _check_discrete_levels(levels: MaskLevels, histogram: MaskHistogram, subject: str) -> None:
    if histogram.is_lossy and histogram.has_indices:
        raise InputError(f"{subject} contain class indices, and some are JPEGs. {_JPEG_HINT}")
    if not levels.is_discrete or len(levels.pixel_counts) > MAX_MASK_CLASS_COUNT + 1:
        raise InputError(
            f"{subject} have at least {len(histogram.pixel_counts):,} different values, like "
            f"photographs or instance masks. The limit is {MAX_MASK_CLASS_COUNT} classes. If other "
            f"files are the masks, set {format_option('mask_folder')}."
        )


def _check_two_classes(
    names: dict[int, str], void_codes: set[int], histogram: MaskHistogram, subject: str
) -> None:
    if len({name for code, name in names.items() if code not in void_codes}) > 1:
        return
    problem = f"{subject} have fewer than two classes: only {format_names(names.values())}."
    if len(names) > 1 and not void_codes.isdisjoint(names):
        raise make_ambiguity_error(
            f"{problem} A void value can be used as a class.", "ignore_values", [NONE]
        )
    raise InputError(f"{problem} {_JPEG_HINT}" if histogram.is_lossy else problem)


def _describe_levels(levels: MaskLevels, uses_palette_indices: bool) -> str:
    has_colours = levels.has_colours
    if has_colours:
        unit = "colour"
    elif uses_palette_indices:
        unit = "palette index"
    else:
        unit = "value"
    formatted_codes = (format_code(code, has_colours) for code in levels.pixel_counts)
    codes = format_names(formatted_codes, 12).replace("'", "")
    if not levels.is_blurred:
        return f"Each {unit} is a class ({codes})."
    if len(levels.pixel_counts) == 2:
        return f"Masks have soft edges, and are thresholded halfway between two levels ({codes})."
    return f"Masks have soft edges. A pixel gets the nearest {unit} ({codes}), or is void."


def _match_colours(codes: list[int], names_by_colour: dict[int, str], is_blurred: bool) -> bool:
    """Return whether each of `codes` is within tolerance of a named colour."""
    distances = compute_colour_distance(np.array(codes)[:, None], list(names_by_colour))
    return bool(distances.min(axis=1).max() <= _get_tolerance(is_blurred))


def _name_by_colour(
    levels: MaskLevels,
    names_by_colour: dict[int, str],
    ignored_codes: set[int],
    subject: str,
    label_map_origin: str,
) -> dict[int, str]:
    """Name the label map's colours, and the levels within tolerance. Rare others are void."""
    names = dict(names_by_colour)
    colours = list(names_by_colour)
    for code, count in levels.pixel_counts.items():
        distances = compute_colour_distance(colours, [code])
        if distances.min() <= _get_tolerance(levels.is_blurred):
            names.setdefault(code, names_by_colour[colours[distances.argmin()]])
        elif code == 0:
            names = {0: "background"} | names
        elif count <= _MAX_OUTLIER_COLOUR_FRACTION * sum(levels.pixel_counts.values()):
            names[code] = "void"
        elif code not in ignored_codes:
            raise InputError(
                f"{subject} have the colour {format_code(code, as_colour=True)}, which "
                f"{label_map_origin} does not name. {_UNNAMED_CODE_HINT}"
            )
    return names


def _name_by_value(
    codes: list[int], label_map: LabelMap, ignored_codes: set[int], subject: str
) -> dict[int, str]:
    """Name `codes` from the label map. Those in `ignored_codes` may have a name, but need none."""
    names = dict(sorted(label_map.names_by_value.items()))
    if len(codes) == 2 and codes[0] == 0 and len(names) == 1:
        return {0: "background", codes[1]: label_map.entries[0].name}
    class_codes = codes[:-1] if _is_255_void(codes) else codes
    if 0 in class_codes and 0 not in names:
        names = {0: "background"} | names
    is_plain_list = all(entry.value is None for entry in label_map.entries)
    is_sequential = is_plain_list or list(names) == list(range(len(names)))
    required_codes = [code for code in class_codes if code not in ignored_codes]
    for candidate_codes in (class_codes, required_codes):
        if set(candidate_codes) <= names.keys():
            return names
        # Sparse values, such as 0, 128 and 255, take the names in order.
        if is_sequential and len(candidate_codes) == len(names):
            return dict(zip(candidate_codes, names.values(), strict=True))
    unnamed_code = next(code for code in required_codes if code not in names)
    if unnamed_code == VOID:
        return names
    raise InputError(
        f"{subject} have the value {unnamed_code}, which {label_map.origin} does not name. Its "
        f"{len(names)} names start at {min(names)}; the background needs one too. "
        f"{_UNNAMED_CODE_HINT}"
    )


def _make_default_names(codes: list[int]) -> dict[int, str]:
    has_grey_foreground = MAX_INDEX_VALUE < codes[-1] < COLOUR_FLAG
    if codes == [0, 1] or (len(codes) == 2 and codes[0] <= BLUR_TOLERANCE and has_grey_foreground):
        return {codes[0]: "background", codes[1]: "foreground"}
    class_codes = codes[:-1] if _is_255_void(codes) else codes
    return {code: format_code(code, as_colour=codes[-1] >= COLOUR_FLAG) for code in class_codes}


def _is_255_void(codes: list[int]) -> bool:
    """Return whether 255 is void, as among class indices, rather than one more grey level."""
    return (
        len(codes) > 2
        and codes[-1] == VOID
        and (codes[-2] <= MAX_INDEX_VALUE or codes[-2] < 2 * len(codes))
    )


def _get_code_aliases(code: int) -> set[str]:
    """Return how `ignore_values` may spell `code`. A grey is both a number and a colour."""
    return {format_code(code), format_code(code, as_colour=True)}


def _find_void_codes(names: dict[int, str], codes: list[int], ignored_values: set[str]) -> set[int]:
    all_codes = [*names, *codes]
    void_codes = set[int]()
    if NONE not in ignored_values:
        void_codes = {
            code for code in all_codes if code not in names or _VOID_NAME.fullmatch(names[code])
        }
    for value in ignored_values - {NONE}:
        matching_codes = {
            code
            for code in all_codes
            if value in _get_code_aliases(code) or value == names.get(code, "").casefold()
        }
        if not matching_codes and not value.isdecimal():
            problem = f"The masks have no class or colour {value!r}."
            raise make_ambiguity_error(problem, "ignore_values", names.values())
        void_codes |= matching_codes
    return void_codes
