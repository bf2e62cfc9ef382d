"""Stores checkpoints as directories of safetensors files, so that loading one can run no code.

A checkpoint is one state file plus links to the write-once files that it refers to. No name is
used for two contents, so a process that mirrors checkpoints needs to copy only new names.
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import safe_open

from nas_core.core.filesystem import link_or_copy
from nas_core.core.serialization import Format, JsonObject
from nas_core.core.tensor_serialization import deserialize_with_tensors, serialize_with_tensors


def _add_snapshot(state: JsonObject) -> JsonObject:
    """Version 2 also adds the plan's latency reference, which a resumed job measures."""
    return state | {"glances": state["glances"] | {"snapshot": None}}


CHECKPOINT_FORMAT = Format("checkpoint", upgrades=[_add_snapshot])


def read_state_without_tensors(directory: Path) -> dict[str, Any]:
    """Return the JSON values of the checkpoint in `directory`, with placeholders for tensors."""
    with safe_open(_get_state_path(directory), "numpy") as file:
        state: dict[str, Any] = json.loads(file.get_tensor("json").tobytes())
    return state


def _get_state_path(directory: Path) -> Path:
    return directory / f"state-{directory.name}.safetensors"


class CheckpointStore:
    """The numbered checkpoints in a workspace."""

    def __init__(self, workspace: Path) -> None:
        self.files_directory = workspace / "files"
        """For the write-once files that checkpoints may link to."""
        self._checkpoints_directory = workspace / "checkpoints"
        self._staging_directory = workspace / "unfinished"
        self._checkpoints_directory.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.files_directory, ignore_errors=True)
        self.files_directory.mkdir()

    def save(self, state: dict[str, Any], file_names: Iterable[str]) -> Path:
        """Write a checkpoint atomically, and return its directory.

        The previous one is kept too, since another process may still be copying it.
        """
        existing = self._list_checkpoints()
        number = int(existing[-1].name) + 1 if existing else 1
        shutil.rmtree(self._staging_directory, ignore_errors=True)
        self._staging_directory.mkdir()
        for name in file_names:
            link_or_copy(self.files_directory / name, self._staging_directory / name)
        content = serialize_with_tensors(state | {"version": CHECKPOINT_FORMAT.version})
        (self._staging_directory / f"state-{number}.safetensors").write_bytes(content)
        directory = self._staging_directory.rename(self._checkpoints_directory / str(number))
        for stale in existing[:-1]:
            shutil.rmtree(stale)
        return directory

    def delete_files_except(self, needed_names: Iterable[str]) -> None:
        """Delete the files in `files_directory` that are not in `needed_names`."""
        for name in {path.name for path in self.files_directory.iterdir()} - set(needed_names):
            (self.files_directory / name).unlink()

    def load(self) -> dict[str, Any] | None:
        """Return the latest state, or None, and restore its files to `files_directory`."""
        if not (directories := self._list_checkpoints()):
            return None
        state_path = _get_state_path(directories[-1])
        for path in directories[-1].iterdir():
            if path != state_path:
                link_or_copy(path, self.files_directory / path.name)
        return CHECKPOINT_FORMAT.upgrade(deserialize_with_tensors(state_path.read_bytes()))

    def _list_checkpoints(self) -> list[Path]:
        return sorted(
            self._checkpoints_directory.iterdir(), key=lambda directory: int(directory.name)
        )
