"""The subprocess that imports a dataset, so that a decoder crash fails only that import."""

from cnasv.worker.child import ParentConnection, run_child
from cnasv.worker.messages import ImporterConfig, ImportProgress

MIN_PROGRESS_INCREMENT = 0.01


def run_importer(config: ImporterConfig, parent: ParentConnection) -> None:
    """Decode the upload into a packed dataset, and report progress to the worker."""
    from nas_core.data.ingest.pipeline import import_dataset
    from nas_core.data.options import ImportOptions

    last_reported = 0.0

    def report_progress(done: float) -> None:
        nonlocal last_reported
        if done - last_reported >= MIN_PROGRESS_INCREMENT:
            last_reported = done
            parent.send(ImportProgress(done))

    options = ImportOptions(**config.options)
    import_dataset(
        config.upload_path, config.output_directory, config.dataset_name, report_progress, options
    )


if __name__ == "__main__":
    run_child(ImporterConfig, run_importer)
