"""The command's entry point: it registers the commands, and maps errors to exit codes."""

import atexit
import gc
import sys
from collections.abc import Callable
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from cnasv.cli import cluster, data, local, remote, roles, run
from cnasv.errors import ServiceError
from nas_core.core.errors import InputError

BAD_INPUT_EXIT_CODE = 2
FAILURE_EXIT_CODE = 1

app = typer.Typer(
    help="Design and train a small image model within a time budget.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run_training,
    "inspect": local.inspect_files,
    "predict": local.predict_images,
    "bench": local.measure_model_latency,
    "up": roles.run_all_roles,
    "gateway": roles.run_gateway,
    "monitor": roles.run_monitor,
    "worker": roles.run_worker_role,
    "upload": data.upload_dataset,
    "reimport": data.reimport_dataset,
    "datasets": data.list_datasets,
    "submit": remote.submit_job,
    "jobs": remote.list_jobs,
    "watch": remote.watch_job,
    "download": remote.download_model,
    "pause": remote.pause_job,
    "resume": remote.resume_job,
    "cancel": remote.cancel_job,
    "finish": remote.finish_job,
    "change": remote.change_job,
    "delete": remote.delete_resource,
    "queue": cluster.show_queue,
    "workers": cluster.list_workers,
    "drain": cluster.drain_worker,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(cluster.token_app, name="token")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"cnasv {version('cnasv')}")
        raise typer.Exit


@app.callback()
def _read_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line, and print an expected error as one line."""
    # Repeated garbage collection of library objects would dominate start-up and exit time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # As on standard error.
    try:
        app(prog_name="cnasv")
    except (InputError, ServiceError, OSError) as error:
        from cnasv.cli.output import print_stderr

        print_stderr(f"Error: {error}")
        sys.exit(BAD_INPUT_EXIT_CODE if _is_input_error(error) else FAILURE_EXIT_CODE)


def _is_input_error(error: Exception) -> bool:
    if isinstance(error, ServiceError):
        return error.status < 500
    path_errors = PermissionError | FileExistsError | FileNotFoundError | NotADirectoryError
    return isinstance(error, InputError | path_errors)
