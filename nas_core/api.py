"""The library's high-level entry point."""

import gc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from nas_core.core.errors import RetryableOutOfMemoryError
from nas_core.data.ingest.pipeline import import_dataset
from nas_core.data.options import ImportOptions, read_import_options
from nas_core.data.output_directory import create_temporary_directory, move_bundle
from nas_core.runner.control import Watcher
from nas_core.runner.job import run_job
from nas_core.schema.bundle import require_no_bundle
from nas_core.schema.events import Event
from nas_core.schema.options import load_architecture_file, read_options
from nas_core.schema.reports import JobReport


def train(
    dataset: str | Path,
    out: str | Path,
    *,
    on_event: Callable[[Event], None] = lambda event: None,
    **options: Any,
) -> JobReport:
    """Import a directory or archive, run one job in this process, and write its bundle into `out`.

    `options` are the fields of `JobOptions` and `ImportOptions`; `architecture` may be a path.
    """
    import_names = [field.name for field in fields(ImportOptions) if field.name in options]
    import_values = {name: options.pop(name) for name in import_names}
    job_options = read_options(load_architecture_file(options))
    output_directory = Path(out)
    require_no_bundle(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    # Inside the output directory rather than in /tmp, which is often too small for a dataset.
    with create_temporary_directory(output_directory, ".work-") as workspace:
        data = import_dataset(
            dataset,
            workspace / "data",
            options=read_import_options(import_values),
            output_directory=output_directory,
        )
        bundle = workspace / "bundle"
        watcher = Watcher(on_event)
        for retry_count in count():
            with suppress(RetryableOutOfMemoryError):
                report = run_job(
                    data, job_options, bundle, workspace, watcher, halvings=retry_count
                )
                break
            gc.collect()  # The traceback holds the failed step's activations in a reference cycle.
        move_bundle(bundle, output_directory)
    return report
