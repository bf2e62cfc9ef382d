"""Designs and trains image models within a budget.

    import nas_core

    report = nas_core.train("photos/", "model/", budget="5m")
    model = nas_core.load("model/")

Names are imported on first use, so that programs which only need the options, the reports or
ONNX prediction never load torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas_core.api import train
    from nas_core.core.errors import InputError
    from nas_core.data.ingest.pipeline import import_dataset
    from nas_core.export.model import load
    from nas_core.inference.predictor import Predictor
    from nas_core.runner.control import Watcher
    from nas_core.runner.job import run_job
    from nas_core.schema.options import JobOptions

# ONNX Runtime otherwise sends telemetry that includes a machine identifier.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# By default libgomp's threads spin for milliseconds at each barrier. Beside one busy process that
# makes training 5 to 40 times slower. It reads this variable when torch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = [
    "InputError",
    "JobOptions",
    "Predictor",
    "Watcher",
    "import_dataset",
    "load",
    "run_job",
    "train",
]

_MODULES_BY_NAME = {
    "InputError": "core.errors",
    "JobOptions": "schema.options",
    "Predictor": "inference.predictor",
    "Watcher": "runner.control",
    "import_dataset": "data.ingest.pipeline",
    "load": "export.model",
    "run_job": "runner.job",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'nas_core' has no attribute {name!r}")
    return getattr(import_module(f"nas_core.{_MODULES_BY_NAME[name]}"), name)
