"""The commands that need no service."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from cnasv.cli.job_flags import with_import_flags
from cnasv.cli.output import (
    AsJson,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
)
from cnasv.cli.summaries import describe_dataset
from cnasv.cli.tasks import TASK_DISPLAYS
from nas_core.core.errors import InputError
from nas_core.data.options import ImportOptions

IncludeImages = Annotated[
    bool,
    typer.Option("--include-images", help="Show the worst-predicted test images in report.html."),
]
DatasetPath = Annotated[
    Path, typer.Argument(help="A directory, archive or .npz of labelled images.")
]
BundlePath = Annotated[Path, typer.Argument(help="The directory that holds model.onnx.")]
BENCH_SECONDS = 1.0


@with_import_flags
def inspect_files(
    dataset: DatasetPath,
    import_options: ImportOptions,
    thumbnails: Annotated[
        Path | None,
        typer.Option(help="A directory to write sample images into, with masks overlaid."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what an import would find."""
    from cnasv.cli.progress import show_progress_bar
    from nas_core.data.ingest.pipeline import inspect_dataset

    with show_progress_bar("Reading") as progress_bar:
        report = inspect_dataset(dataset, progress_bar.update, import_options, thumbnails)
    if as_json:
        print_json(report)
        return
    heading = TASK_DISPLAYS[report.task].class_count_heading
    rows = zip(report.classes, *report.class_counts.values(), strict=True)
    print_table([("class", *(heading.format(split=split) for split in report.class_counts)), *rows])
    print_stdout(describe_dataset(report))
    if thumbnails:
        print_table(
            [
                (thumbnails / sample.thumbnail, sample.file, sample.label or "")
                for sample in report.samples
            ]
        )


def predict_images(
    bundle: BundlePath,
    inputs: Annotated[list[Path], typer.Argument(help="Images, or directories of them.")],
    out: Annotated[
        Path, typer.Option(help="The directory to write predictions.csv and any masks into.")
    ],
) -> None:
    """Classify or segment images with a trained model."""
    from cnasv.cli.progress import show_progress_bar
    from nas_core.data.sources import gather_images
    from nas_core.inference.predictor import Predictor
    from nas_core.schema.bundle import ONNX_FILE
    from nas_core.schema.reports import SkippedFile

    predictor = Predictor.open(bundle)
    images = gather_images(inputs)
    predicted_count = 0
    if (out / ONNX_FILE).exists():
        raise InputError(f"{out} holds a model and its own predictions. Choose another --out.")
    predictor.task.check_output_directory(out, images.files)

    def iter_predictions() -> Iterator[Any]:
        nonlocal predicted_count
        for count, outcome in enumerate(
            predictor.predict_files(images.read_files(images.files)), 1
        ):
            progress_bar.update(count / len(images.files))
            if isinstance(outcome, SkippedFile):
                print_stderr(f"Skipped {outcome.file}: {outcome.reason}.")
            else:
                predicted_count += 1
                yield outcome
        if not predicted_count:
            raise InputError("None of the inputs is a readable image.")

    out.mkdir(parents=True, exist_ok=True)
    with show_progress_bar("Predicting") as progress_bar:
        output_path = predictor.task.write_outputs(out, iter_predictions())
    print_stdout(f"Wrote {predicted_count:,} predictions to {output_path}")


def measure_model_latency(bundle: BundlePath, as_json: AsJson = False) -> None:
    """Measure a model's latency on this machine."""
    from nas_core.inference.latency import measure_latency
    from nas_core.inference.predictor import Predictor
    from nas_core.schema.bundle import read_report

    height, width = read_report(bundle)["latency_image_size"]
    latency = measure_latency(Predictor.open(bundle, threads=1), (height, width), BENCH_SECONDS)
    if as_json:
        print_json({"latency_ms": latency.milliseconds, "latency_processor": latency.processor})
    else:
        print_stdout(
            f"{latency.milliseconds:.3f} ms for one {width}×{height} image "
            f"on one thread of {latency.processor}"
        )
