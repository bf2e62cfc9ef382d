"""Mirrors a rank's checkpoints to the store, so that any worker can resume the job."""

import shutil
from contextlib import suppress
from pathlib import Path

from cnasv.domain.attempts import Assignment, Attempt
from cnasv.infra.backends import Backends
from cnasv.infra.outages import is_outage, is_store_full
from cnasv.worker.messages import CheckpointWritten
from nas_core.core.errors import is_disk_full
from nas_core.core.filesystem import link_or_copy


class CheckpointMirror:
    """Downloads the job's checkpoint for a new attempt, and uploads the attempt's own."""

    def __init__(self, backends: Backends, attempt: Attempt, assignment: Assignment) -> None:
        self._backends = backends
        self._attempt = attempt
        self._assignment = assignment
        self._published = assignment.job.checkpoint

    @property
    def _keys(self) -> dict[str, str]:
        return self._published["keys"] if self._published else {}

    def restore(self, workspaces: list[Path]) -> None:
        """Create each rank's workspace, with the published checkpoint downloaded only once."""
        first_workspace, *other_workspaces = workspaces
        first_workspace.mkdir()
        if self._published:
            directory = first_workspace / self._published["folder"]
            directory.mkdir(parents=True)
            for name, key in self._keys.items():
                self._backends.store.get_file(key, directory / name)
        for workspace in other_workspaces:
            _link_tree(first_workspace, workspace)

    def publish(self, checkpoint: CheckpointWritten, workspace: Path) -> None:
        """Upload the checkpoint's new files, then update the job's pointer to them."""
        directory = checkpoint.directory
        staging_directory = workspace / "publishing"
        shutil.rmtree(staging_directory, ignore_errors=True)
        # Hard-linked first, because the rank deletes a checkpoint once it has written two more.
        _link_tree(directory, staging_directory)
        prefix = f"{self._attempt.prefix}/checkpoints"
        keys = {}
        for path in staging_directory.iterdir():
            keys[path.name] = self._keys.get(path.name) or f"{prefix}/{directory.name}-{path.name}"
            if path.name not in self._keys:
                self._backends.store.put_file(keys[path.name], path)
        pointer = {
            "folder": str(directory.relative_to(workspace)),
            "keys": keys,
            "step": checkpoint.step,
            "needs_pretrained": checkpoint.needs_pretrained,
        }
        device_kind = self._assignment.devices[0].kind
        with self._backends.transaction() as session:
            if not self._attempt.publish_checkpoint(session, pointer, device_kind):
                return
        superseded_keys = set(self._keys.values()) - set(keys.values())
        self._published = pointer
        # The checkpoint is already stored, and the garbage collector deletes any leftovers.
        with suppress(Exception):
            for key in superseded_keys:
                self._backends.store.delete(key)


def _link_tree(source: Path, target: Path) -> None:
    """Hard-link a directory tree. Unlike `shutil.copytree`, this preserves an error's errno."""
    target.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            _link_tree(path, target / path.name)
        else:
            link_or_copy(path, target / path.name)


def describe_checkpoint_error(error: Exception) -> str:
    """Explain a failure of `publish` to the user, without the hosts and paths in its text."""
    if is_store_full(error):
        cause = "the object store is full"
    elif is_disk_full(error):
        cause = "the worker's disk is full"
    elif is_outage(error):
        cause = "the object store or the database is unavailable"
    else:
        # MinIO reports a disk that fills during a request as IncompleteBody.
        code = getattr(error, "code", type(error).__name__)
        cause = f"the write failed ({code}); check the object store's free space and the worker log"
    return f"The latest checkpoint could not be stored: {cause}."
