"""Reads COCO JSON. Each image's annotations are rasterized into a mask when that is opened."""

import io
import json
import re
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import IO, Any, NamedTuple

import numpy as np

from nas_core.core.errors import InputError
from nas_core.data.archives import File
from nas_core.data.decoding import VOID, Size, UnreadableImageError, encode_png
from nas_core.data.ingest.description import DatasetDescription, Example, LabelMap, LabelMapEntry
from nas_core.data.ingest.layouts.image_resolver import ImageResolver
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.layouts.name_heuristics import parse_split
from nas_core.data.ingest.layouts.rasterization import decode_rle, rasterize_polygon
from nas_core.data.ingest.messages import format_count, format_names, make_ambiguity_error
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem
from nas_core.data.limits import (
    MAX_FILE_BYTES,
    MAX_MASK_CLASS_COUNT,
    MAX_PIXEL_COUNT,
    check_class_count,
)

_COCO_FILE_NAME = re.compile("coco|instances|annot", re.IGNORECASE)
_MALFORMED_DATA_ERRORS = (
    KeyError,
    TypeError,
    ValueError,
    IndexError,
    AttributeError,
    OverflowError,
    RecursionError,
)


class _Annotation(NamedTuple):
    image_id: str
    """As text, since some tools quote it in one record and not in another."""
    category_id: object
    segmentation: Any
    """Polygons, or a run-length encoding. If it is empty, only the box is known."""
    box: Any


@dataclass
class _CocoImage:
    file_name: str
    size: Size
    annotations: list[_Annotation] = field(default_factory=list)


@dataclass(frozen=True)
class CocoFile:
    """A parsed COCO annotation file."""

    name: str
    categories: dict[object, str]
    """Names by id."""
    images: list[_CocoImage]

    @property
    def has_segmentations(self) -> bool:
        """Whether some annotation has more than a box."""
        return any(
            annotation.segmentation for image in self.images for annotation in image.annotations
        )


def find_coco_files(listing: DatasetListing) -> list[CocoFile]:
    """Parse the dataset's COCO files that the option `label_file` allows."""
    coco_files = []
    for name in filter(listing.matches_label_file, listing.list_metadata_files(".json")):
        if listing.source.files[name].size > MAX_FILE_BYTES and not _COCO_FILE_NAME.search(name):
            continue
        content = listing.source.read_bytes(name)
        if all(key in content for key in (b'"images"', b'"annotations"', b'"categories"')):
            try:
                coco_files.append(_parse_coco_file(name, content))
            except _MALFORMED_DATA_ERRORS as error:
                problem = f"it has no {error}" if isinstance(error, KeyError) else error
                raise InputError(f"{name} cannot be read as COCO JSON: {problem}.") from None
    return coco_files


def read_coco(
    listing: DatasetListing, images: list[str], coco_files: list[CocoFile]
) -> DatasetDescription:
    """Return a description whose source has a generated mask for each annotated image."""
    source = listing.source
    file_names = [coco.name for coco in coco_files]
    category_names = (name for coco in coco_files for name in coco.categories.values())
    class_names = dict.fromkeys(["background", *category_names])
    check_class_count(source.name, len(class_names), MAX_MASK_CLASS_COUNT)
    value_by_name = {name: value for value, name in enumerate(class_names)}
    description = DatasetDescription(
        source=source,
        task="segmentation",
        layout=f"COCO JSON in {format_names(file_names)}, rasterized into masks.",
        examples=[],
    )

    resolver = ImageResolver(listing, images)
    masks: dict[str, File] = {}
    origin_by_image: dict[str, str] = {}
    box_only_count = 0
    for coco in coco_files:
        if not any(entry.annotations for entry in coco.images):
            continue
        split = parse_split(get_stem(coco.name)) or listing.get_split(coco.name)
        value_by_category = {key: value_by_name[name] for key, name in coco.categories.items()}
        directory_hints = [get_base_name(get_parent(coco.name))]
        for entry in coco.images:
            matches = resolver.resolve(entry.file_name, split, coco.name, directory_hints)
            if len(matches) > 1:
                problem = f"In {coco.name}, {entry.file_name!r} could be {format_names(matches)}."
                raise make_ambiguity_error(problem, "image_folder", map(get_parent, matches))
            if not matches:
                reason = "an entry that names no image of the dataset"
                description.skip_reasons[f"{coco.name}: {entry.file_name}"] = reason
                continue
            [image] = matches
            if image not in origin_by_image:
                origin_by_image[image] = coco.name
                mask_name = f"{coco.name}: the annotations of {image}"
                masks[mask_name] = File(0, _render_mask, (entry, value_by_category))
                image_split = split or listing.get_split(image)
                description.examples.append(Example(image, image_split, masks=(mask_name,)))
                box_only_count += sum(not item.segmentation for item in entry.annotations)
            elif origin_by_image[image] != coco.name:
                problem = f"Both {origin_by_image[image]} and {coco.name} describe {image}."
                raise make_ambiguity_error(problem, "label_file", file_names)
    if not description.examples:
        raise InputError(f"None of the images that {file_names[0]} describes is in {source.name}.")

    if box_only_count:
        value_by_name["void"] = VOID
        description.warnings.append(
            f"No segmentation for {format_count(box_only_count, 'object')}. The pixels in the "
            "box are void."
        )
    entries = tuple(LabelMapEntry(name, value) for name, value in value_by_name.items())
    description.label_map = LabelMap(file_names[0], entries)
    description.examples.sort(key=attrgetter("file"))
    unannotated = [file for file in images if file not in origin_by_image]
    description.unlabelled = list(filter(listing.is_prediction_input, unannotated))
    description.skip_reasons |= dict.fromkeys(unannotated, "not described in the COCO JSON")
    description.source = source.with_files(masks)
    description.metadata_files = {*file_names, *masks}
    return description


def _parse_coco_file(name: str, content: bytes) -> CocoFile:
    parsed = json.loads(content, object_hook=_parse_annotation)
    images = {
        _normalize_id(image["id"]): _CocoImage(
            str(image["file_name"]), (int(image["height"]), int(image["width"]))
        )
        for image in parsed["images"]
    }
    categories = {
        category["id"]: str(category["name"])
        for category in sorted(parsed["categories"], key=itemgetter("id"))
    }
    for annotation in parsed["annotations"]:
        if not isinstance(annotation, _Annotation) or annotation.category_id not in categories:
            raise ValueError("an annotation lacks its image_id, or a category_id that is listed")
        if annotation.image_id in images:
            images[annotation.image_id].annotations.append(annotation)
    # Some tools list the supercategory as one of the categories.
    used_ids = {annotation.category_id for annotation in parsed["annotations"]}
    supercategories = {category.get("supercategory") for category in parsed["categories"]}
    categories = {
        category_id: category_name
        for category_id, category_name in categories.items()
        if category_id in used_ids or category_name not in supercategories
    }
    return CocoFile(name, categories, list(images.values()))


def _parse_annotation(record: dict[str, Any]) -> object:
    """Convert annotations during parsing: lists of floats would take eight times the memory."""
    if "image_id" not in record or "category_id" not in record:
        return record
    segmentation = record.get("segmentation")
    if isinstance(segmentation, list):
        is_nested = segmentation and isinstance(segmentation[0], list)
        polygons = segmentation if is_nested else [segmentation]
        segmentation = [np.array(points, np.float32) for points in polygons if len(points) >= 6]
        if not all(np.isfinite(points).all() for points in segmentation):
            raise ValueError("a polygon has a coordinate that is not finite")
    box = tuple(map(float, record.get("bbox") or ()))
    return _Annotation(_normalize_id(record["image_id"]), record["category_id"], segmentation, box)


def _normalize_id(value: object) -> str:
    return str(value).removesuffix(".0")


def _render_mask(key: tuple[_CocoImage, dict[object, int]]) -> IO[bytes]:
    """Rasterize an image's annotations into a PNG."""
    image, value_by_category = key
    try:
        if min(image.size) < 1 or image.size[0] * image.size[1] > MAX_PIXEL_COUNT:
            raise ValueError(f"its size must be 1 to {MAX_PIXEL_COUNT:,} pixels")
        mask = np.zeros(image.size, np.uint8)
        for annotation in sorted(image.annotations, key=_get_drawing_order):
            segmentation = annotation.segmentation
            if isinstance(segmentation, dict):
                regions = [decode_rle(segmentation["counts"], image.size)]
            else:
                polygons = segmentation or _convert_box_to_polygons(annotation.box)
                regions = [rasterize_polygon(points, image.size) for points in polygons]
            value = value_by_category[annotation.category_id] if segmentation else VOID
            for window, is_inside in regions:
                mask[window][is_inside] = value
    except _MALFORMED_DATA_ERRORS as error:
        raise UnreadableImageError(str(error)) from None
    return io.BytesIO(encode_png(mask))


def _get_drawing_order(annotation: _Annotation) -> tuple[bool, float]:
    """Boxes come first and then larger objects, so that a small object in front stays visible."""
    area = annotation.box[2] * annotation.box[3] if annotation.box else 0
    return bool(annotation.segmentation), -area


def _convert_box_to_polygons(box: Any) -> list[Any]:
    if not box:
        return []
    x, y, width, height = box
    return [np.array([x, y, x + width, y, x + width, y + height, x, y + height])]
