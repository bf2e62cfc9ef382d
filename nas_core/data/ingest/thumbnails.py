"""Thumbnails of decoded training images, which let a user spot a misinterpreted dataset."""

from pathlib import Path

import numpy as np

from nas_core.data.decoding import ValueRange, decode_image, scale_size
from nas_core.data.ingest.decoded_dataset import DecodedDataset
from nas_core.data.ingest.parallel import THREAD_COUNT
from nas_core.data.large_images import PIXEL_BUDGET
from nas_core.data.prefetch import prefetch_map
from nas_core.data.sources import Source
from nas_core.data.splits import Indices
from nas_core.schema.reports import SampleImage

THUMBNAIL_COUNT = 24
MAX_THUMBNAIL_SIDE = 192


def write_thumbnails(
    source: Source,
    dataset: DecodedDataset,
    candidates: Indices,
    intensity_range: ValueRange,
    directory: Path | None,
) -> list[SampleImage]:
    """Select examples among `candidates`, and write their thumbnails if `directory` is given."""

    def write_thumbnail(item: tuple[int, int]) -> SampleImage:
        sample_number, index = item
        file = dataset.examples[index].file
        name = f"sample-{sample_number:02}.jpg"
        if directory:
            height, width = dataset.records["size"][index].tolist()
            size = scale_size((height, width), min(1, MAX_THUMBNAIL_SIDE / max(height, width)))
            with PIXEL_BUDGET.reserve((height, width)):
                image, _ = decode_image(source.read_bytes(file), intensity_range, size)
            image = dataset.draw_target(index, image)
            image.save(directory / name, "JPEG", quality=88, comment=b"")
        return SampleImage(file, dataset.get_caption(index), name)

    items = enumerate(_select_round_robin(candidates, dataset).tolist())
    return list(prefetch_map(write_thumbnail, items, THUMBNAIL_COUNT, THREAD_COUNT))


def _select_round_robin(candidates: Indices, dataset: DecodedDataset) -> Indices:
    """Select `THUMBNAIL_COUNT` of `candidates`, taking one from each stratum in turn."""
    order = np.lexsort((dataset.records["pixel_hash"][candidates], dataset.strata[candidates]))
    candidates = candidates[order]
    strata = dataset.strata[candidates]
    ranks_in_stratum = np.arange(len(candidates)) - np.searchsorted(strata, strata)
    return candidates[np.sort(np.argsort(ranks_in_stratum, kind="stable")[:THUMBNAIL_COUNT])]
