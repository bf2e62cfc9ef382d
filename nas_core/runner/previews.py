"""Writes a preview: the bundle of the best network so far, without test results."""

import shutil
from pathlib import Path

from nas_core.core.machine import get_processor_name
from nas_core.core.serialization import to_json
from nas_core.export.bundle import get_latency_size, write_json, write_model
from nas_core.export.latency_profiler import PROFILING_SECONDS
from nas_core.inference.latency import measure_latency
from nas_core.inference.predictor import Predictor
from nas_core.nn.network import Network
from nas_core.runner.context import JobContext
from nas_core.schema.bundle import REPORT_FILE
from nas_core.schema.reports import PreviewReport


def write_preview(
    context: JobContext, network: Network, fitness: float, previews_directory: Path
) -> Path:
    """Write a bundle into a new directory in `previews_directory`, and return that directory.

    The previous preview is kept too, since another process may still be copying it.
    """
    plan = context.plan
    data = context.components.environment.dataset
    directory = previews_directory / str(context.clock.steps)
    for stale in sorted(previews_directory.glob("*"), key=lambda path: int(path.name))[:-1]:
        shutil.rmtree(stale)
    write_model(network, data, directory)
    image_size = get_latency_size(data)
    if plan.max_latency_ms:  # Report the cached measurement that the limit was checked with.
        latency_ms = context.latency_profiler(network.blueprint)
    else:
        latency_ms = measure_latency(
            Predictor.open(directory, 1), image_size, PROFILING_SECONDS
        ).milliseconds
    reference = plan.latency_reference
    report = PreviewReport(
        task=data.report.task,
        classes=data.report.classes,
        strategy=plan.strategy,
        seed=plan.seed,
        seconds=context.clock.seconds,
        steps=context.clock.steps,
        parameters=network.blueprint.parameters,
        latency_ms=latency_ms,
        latency_processor=reference.processor if reference else get_processor_name(),
        latency_image_size=image_size,
        validation={plan.metric: fitness},
        plan=plan,
    )
    write_json(directory / REPORT_FILE, to_json(report))
    return directory
