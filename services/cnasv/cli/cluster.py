"""The client commands for the queue, workers and tokens."""

from typing import Annotated

import typer

from cnasv.cli.output import AsJson, print_json, print_stdout, print_table
from cnasv.cli.remote import connect

token_app = typer.Typer(help="Create, list and revoke tokens (admins only).", no_args_is_help=True)


def show_queue(limit: int = 100, as_json: AsJson = False) -> None:
    """Show everyone's running and waiting jobs, and why each waits."""
    with connect() as client:
        entries = client.queue(limit)
    if as_json:
        print_json(entries)
    else:
        rows = [
            (
                entry.job_id or "",
                entry.user,
                entry.devices,
                entry.priority,
                entry.waiting or entry.state,
            )
            for entry in entries
        ]
        print_table([("job", "user", "devices", "priority", "state"), *rows])


def list_workers(as_json: AsJson = False) -> None:
    """Show the workers' devices, and who holds each."""
    with connect() as client:
        workers = client.workers()
    if as_json:
        print_json(workers)
    else:
        rows = [
            (device.id, device.name, device.obstacle or "", device.user or "", device.job_id or "")
            for worker in workers
            for device in worker.devices
        ]
        print_table([("device", "name", "obstacle", "user", "job"), *rows])


def drain_worker(
    worker: str,
    undo: Annotated[bool, typer.Option("--undo", help="Stop draining the worker.")] = False,
) -> None:
    """Move a worker's jobs elsewhere, and assign it no more (admins only)."""
    with connect() as client:
        client.drain(worker, not undo)
    print_stdout(f"{worker} is no longer draining." if undo else f"{worker} is being drained.")


@token_app.command("create")
def create_token(
    user: str,
    admin: Annotated[bool, typer.Option("--admin", help="Grant admin permissions.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a new token for a user. It is shown only once."""
    with connect() as client:
        new_token = client.create_token(user, admin)
    if as_json:
        print_json(new_token)
    else:
        print_stdout(new_token.token)


@token_app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List the valid tokens."""
    with connect() as client:
        tokens = client.tokens()
    if as_json:
        print_json(tokens)
    else:
        rows = [
            (token.id, token.user, "yes" if token.admin else "", token.created_at.date())
            for token in tokens
        ]
        print_table([("id", "user", "admin", "created"), *rows])


@token_app.command("revoke")
def revoke_token(token_id: str) -> None:
    """Revoke a token, by the id that `list` shows."""
    with connect() as client:
        client.revoke_token(token_id)
