"""The classification validator."""

from types import SimpleNamespace

import numpy as np
import torch

from nas_core.training.tasks import classification


def test_fitness_and_calibration_use_bounded_chunks_of_logits(monkeypatch):
    logits = torch.randn(40, 10, generator=torch.Generator().manual_seed(0))
    labels = np.where(np.arange(40) < 30, logits.argmax(1), logits.argmin(1))

    def run_validation():
        chunk_sizes = []

        def return_images_as_logits(network, images, postprocess):
            chunk_sizes.append(len(images))
            return images

        validator = object.__new__(classification.ClassificationValidator)
        validator._classes = list("0123456789")
        validator._metric = "accuracy"
        validator._predict = return_images_as_logits
        validator.fitness_images = logits
        validator.fitness_labels = labels
        network = SimpleNamespace(layers=[torch.nn.LayerNorm(1)])
        validator.calibrate(network)
        return validator.compute_fitness(network), network.layers[0].weight.item(), max(chunk_sizes)

    _, scale, _ = run_validation()
    monkeypatch.setattr(classification, "MAX_LOGIT_COUNT", 70)
    assert run_validation() == (0.75, scale, 7)
