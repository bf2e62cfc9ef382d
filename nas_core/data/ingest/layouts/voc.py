"""The conventions of PASCAL VOC, which resolve what other mask layouts leave ambiguous."""

import re
from dataclasses import replace

from nas_core.data.ingest.description import LabelMap, LabelMapEntry
from nas_core.data.ingest.layouts.listing import DatasetListing
from nas_core.data.ingest.paths import get_base_name, get_parent, get_stem

_REQUIRED_DIRECTORIES = {"jpegimages", "segmentationclass"}
_SPLIT_LIST_DIRECTORY = "imagesets/segmentation"
_CHALLENGE_IMAGE_STEM = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")
_CHALLENGE_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)


def is_voc_layout(listing: DatasetListing) -> bool:
    """Return whether the dataset has VOC's directories of images and class masks."""
    directories = set(map(get_parent, listing.images))
    return {get_base_name(path).casefold() for path in directories} >= _REQUIRED_DIRECTORIES


def select_voc_masks(listing: DatasetListing) -> DatasetListing:
    """Default `mask_folder` to SegmentationClass. SegmentationObject has instance masks."""
    if listing.options.mask_folder:
        return listing
    return DatasetListing(listing.source, replace(listing.options, mask_folder="SegmentationClass"))


def list_voc_split_files(listing: DatasetListing) -> list[str]:
    """Return the segmentation split lists. The rest of ImageSets is for other tasks."""
    return [
        name
        for name in listing.source.files
        if get_parent(name).casefold().endswith(_SPLIT_LIST_DIRECTORY)
    ]


def get_voc_label_map(listing: DatasetListing) -> LabelMap | None:
    """Return the challenge's class names, which its files lack, or None for another dataset."""
    stems = map(get_stem, listing.images)
    if not is_voc_layout(listing) or not all(map(_CHALLENGE_IMAGE_STEM.fullmatch, stems)):
        return None
    entries = (LabelMapEntry(name, value) for value, name in enumerate(_CHALLENGE_CLASSES.split()))
    return LabelMap("the PASCAL VOC challenge", tuple(entries))
