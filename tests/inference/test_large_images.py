"""Decoding and predicting very large images."""

import numpy as np
import pytest
from PIL import Image

from nas_core.data import decoding, strips
from nas_core.inference import tiling
from nas_core.inference.predictor import Predictor
from nas_core.inference.tasks import classification
from tests.export.blueprints import BLUEPRINTS, SEGMENTER, make_onnx_model
from tests.samples import encode_image, make_noise, make_photo


def record_input_shapes(predictor, monkeypatch):
    """Return a list that receives the shape of each batch that `predictor` runs its model on."""
    input_shapes = []
    run_model = predictor.probabilities

    def record_and_run(images):
        input_shapes.append(images.shape)
        return run_model(images)

    monkeypatch.setattr(predictor, "probabilities", record_and_run)
    return input_shapes


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "I;16"])
def test_decoding_in_strips_changes_no_pixel(mode, monkeypatch):
    image = Image.fromarray(make_noise(0, (23, 17)))
    image.putalpha(Image.fromarray(make_noise(1, (23, 17))[..., 0]))
    if mode == "I;16":
        image = image.convert("L")
    content = encode_image(image.convert(mode))
    expected = decoding.decode_pixels(content, (0, 255))
    for module in (decoding, strips):
        monkeypatch.setattr(module, "STRIP_PIXEL_COUNT", 100)
    np.testing.assert_array_equal(decoding.decode_pixels(content, (0, 255)), expected)


@pytest.mark.parametrize("size", [(900, 700), (8, 3000)])
def test_a_classifier_never_receives_a_side_over_the_maximum(size, monkeypatch):
    predictor = Predictor(make_onnx_model(BLUEPRINTS["plain 0"]))
    image = make_photo(0, size)
    [expected] = predictor.probabilities(image[None])
    monkeypatch.setattr(classification, "MAX_INPUT_SIDE", 256)
    input_shapes = record_input_shapes(predictor, monkeypatch)
    [prediction] = predictor.predict_files([("large.png", encode_image(image))])
    assert input_shapes == [(1, min(size[0], 256), 256, 3)]
    np.testing.assert_allclose(prediction.probabilities, expected, atol=5e-3)


def test_tiled_segmentation_matches_whole_image_segmentation(monkeypatch):
    predictor = Predictor(make_onnx_model(SEGMENTER))
    image = make_noise(0, (296, 440))
    expected = predictor.probabilities(image[None])[0]
    monkeypatch.setattr(tiling, "TILE_SIDE", 64)
    monkeypatch.setattr(tiling, "TILE_MARGIN", 64)
    input_shapes = record_input_shapes(predictor, monkeypatch)
    mask, probability = predictor.segment(image)
    assert len(input_shapes) == 35
    assert max(input_shapes, key=np.prod) == (1, 192, 192, 3)
    assert len(np.unique(mask)) > 1
    assert (mask == expected.argmax(0)).mean() > 0.9999
    assert probability == pytest.approx(expected.max(0).mean(), abs=1e-5)
