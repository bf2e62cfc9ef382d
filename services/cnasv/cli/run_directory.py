"""The output directory of `cnasv run`, with the record that lets the same command resume."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from cnasv.cli.output import print_stderr
from cnasv.client.packing import hash_dataset, hash_source
from cnasv.errors import ServiceError
from nas_core.core.errors import InputError
from nas_core.core.serialization import Format, JsonObject
from nas_core.data.archives import DIRECTORY
from nas_core.data.duplicate_names import is_duplicate_name
from nas_core.data.options import ImportOptions
from nas_core.data.output_directory import (
    PREVIEW_DIRECTORY_NAME,
    contains_final_bundle,
    move_bundle,
    remove_stale_temporaries,
)
from nas_core.data.sources import is_ignored_path, normalize_path, open_source
from nas_core.schema.bundle import require_no_bundle
from nas_core.schema.options import JobOptions


def _mark_old_digest(record: JsonObject) -> JsonObject:
    return record | {"dataset_digest_version": 1}


RECORD_FORMAT = Format("run record", upgrades=[_mark_old_digest])


class RunRecord(BaseModel):
    """The dataset and options of a run, stored in its output directory."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    version: int = RECORD_FORMAT.version
    dataset_path: str
    dataset_content: str
    dataset_digest_version: int = 2
    """Version 1 of `dataset_content` covers other files of a directory."""
    dataset_id: str
    options: JobOptions
    import_options: Annotated[ImportOptions, Field(alias="reading")]
    cancelled_count: Annotated[int, Field(alias="submissions")] = 0
    """Part of the idempotency key, so that only a cancelled job is submitted again."""


class RunDirectory:
    """The output directory, with the embedded service's home, the preview and the record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._existed = path.exists()
        self.home = path / ".cnasv-run"
        """The embedded service's home, deleted after the download. `~/.cnasv` is never used."""
        self._preview_directory = path / PREVIEW_DIRECTORY_NAME
        self._record_path = path / ".cnasv-run.json"

    def load_matching_record(
        self, dataset: Path, options: JobOptions, import_options: ImportOptions
    ) -> RunRecord | None:
        """Return the record of an earlier run with these arguments, or None to start one.

        Raises `InputError` if the directory was used for a different run.
        """
        if not self._record_path.exists():
            require_no_bundle(self.path)
            return None
        record = RunRecord(**RECORD_FORMAT.upgrade(json.loads(self._record_path.read_bytes())))
        old_values = _normalize_options(record.options) | asdict(record.import_options)
        new_values = _normalize_options(options) | asdict(import_options)
        differences = [
            _describe_difference(name, old_values[name], new_values[name])
            for name in new_values
            if old_values[name] != new_values[name]
        ]
        if not differences and self._hash_dataset(dataset, record) != record.dataset_content:
            differences.append(f"the data differs from what was in {record.dataset_path}")
        if differences:
            raise InputError(
                f"{self.path} was used for another run: {'; '.join(differences)}. "
                "Choose another --out, or delete that directory."
            )
        if self.home.exists() or self.is_complete():
            return record
        return None

    def is_complete(self) -> bool:
        """Return whether the model was downloaded. While `home` exists, it may not be."""
        return not self.home.exists() and contains_final_bundle(self.path)

    def _hash_dataset(self, dataset: Path, record: RunRecord) -> str:
        if record.dataset_digest_version == 1 and dataset.is_dir():
            return _hash_version_1_directory(dataset, self.path)
        return hash_dataset(dataset, self.path)

    def save(self, record: RunRecord) -> None:
        """Write `record` atomically."""
        temporary_path = self.home / "record"
        temporary_path.write_text(record.model_dump_json(), encoding="utf-8")
        temporary_path.replace(self._record_path)

    def save_preview(self, download: Callable[[Path], object]) -> None:
        """Download the latest preview, for use until the final model replaces it."""
        staging_directory = self.home / "preview"
        shutil.rmtree(staging_directory, ignore_errors=True)
        try:
            download(staging_directory)
        except ServiceError:  # The final bundle may just have replaced it.
            return
        if not self._preview_directory.exists():
            print_stderr(f"The best model so far is kept in {self._preview_directory}")
        self._discard_preview()
        staging_directory.rename(self._preview_directory)

    def save_result(self, download: Callable[[Path], object]) -> None:
        """Download the final bundle into the output directory. It can be repeated."""
        staging_directory = self.home / "result"
        shutil.rmtree(staging_directory, ignore_errors=True)
        download(staging_directory)
        move_bundle(staging_directory, self.path)

    def _discard_preview(self) -> None:
        shutil.rmtree(self._preview_directory, ignore_errors=True)

    def finish(self) -> None:
        """Delete the preview, temporary files and the embedded service's home."""
        self._discard_preview()
        remove_stale_temporaries(self.path)
        # Renamed first, so that a kill cannot leave a partial home for the next run to resume.
        discarded_home = self.path / ".cnasv-run.discarded"
        shutil.rmtree(discarded_home, ignore_errors=True)
        if self.home.exists():
            shutil.rmtree(self.home.rename(discarded_home), ignore_errors=True)

    def abandon(self) -> None:
        """Remove all traces of a run with invalid input, so that a corrected one can start."""
        self.finish()
        self._record_path.unlink(missing_ok=True)
        if not self._existed:
            with suppress(OSError):
                self.path.rmdir()


def _hash_version_1_directory(dataset: Path, output_directory: Path) -> str:
    """Hash `dataset` as a version 1 record did.

    Its upload had no files with duplicate names, and had the output directory as an empty one.
    """
    with open_source(dataset, output_directory=output_directory) as source:
        files = {name: file for name, file in source.files.items() if not is_duplicate_name(name)}
        empty_directories = {name for name, file in files.items() if file is DIRECTORY}
        if dataset.resolve() in output_directory.resolve().parents:
            relative_path = output_directory.resolve().relative_to(dataset.resolve())
            prefix = f"{normalize_path(relative_path.as_posix())}/"
            if not is_ignored_path(prefix) and not any(name.startswith(prefix) for name in files):
                empty_directories.add(prefix)
        files = {name: file for name, file in files.items() if file is not DIRECTORY}
        files |= dict.fromkeys(sorted(empty_directories), DIRECTORY)
        return hash_source(replace(source, files=files))


def _normalize_options(options: JobOptions) -> dict[str, Any]:
    """Return the options in a canonical form, so that equivalent spellings compare equal."""
    budget = options.seconds and f"{options.seconds:g}s"
    return asdict(options) | {"budget": budget, "strategy": options.chosen_strategy}


def _describe_difference(name: str, old_value: object, new_value: object) -> str:
    if isinstance(old_value, dict) or isinstance(new_value, dict):
        return f"the {name} differs"
    old_text = "not set" if old_value is None else old_value
    new_text = "not set" if new_value is None else new_value
    return f"{name} was {old_text} and is now {new_text}"
