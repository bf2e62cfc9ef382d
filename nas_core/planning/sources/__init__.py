"""Model sources: where a job's initial network and weights come from."""

from pathlib import Path

from nas_core.planning.pretrained import read_resnet
from nas_core.planning.sources.architecture import ArchitectureSource
from nas_core.planning.sources.base import ModelSource
from nas_core.planning.sources.resnet import ResNetSource
from nas_core.planning.sources.scratch import ScratchSource
from nas_core.schema.options import JobOptions


def select_model_source(options: JobOptions, weights_path: Path | None = None) -> ModelSource:
    """Return the source that `options` ask for. `weights_path` is the file of `pretrained`."""
    if options.architecture is not None:
        return ArchitectureSource(options.architecture)
    if weights_path:
        return ResNetSource(read_resnet(weights_path), weights_path)
    return ScratchSource()
