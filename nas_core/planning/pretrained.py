"""Finds the weights that the option `pretrained` names. It loads no torch."""

import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from nas_core.core.errors import DownloadError, InputError, is_disk_full
from nas_core.networks.resnet import ResNet
from nas_core.schema.strategies import search_needs_initial_weights

WEIGHTS_FILE_NAME = "model.safetensors"
RECOMMENDED_MODEL = "timm/resnet18.a1_in1k"
MAX_DOWNLOAD_BYTES = 1 << 30
RETRY_DELAYS = (1.0, 2.0, 4.0, 8.0, 16.0)
"""Seconds before each retry of a download, unless the Hub's Retry-After header asks for more."""
MAX_RETRY_AFTER_SECONDS = 300
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def split_local_path(name: str) -> tuple[str, Path | None]:
    """Split a local model directory into its name and its parent. Other names have no parent.

    For the user's own machine only: a server must not open paths from a request.
    """
    directory = Path(name).expanduser()
    if not directory.is_dir():
        return name, None
    return directory.resolve().name, directory.resolve().parent


def locate_weights(
    name: str, pretrained_directory: Path | None, sleep: Callable[[float], None] = time.sleep
) -> Path:
    """Return the weights in `pretrained_directory / name`, or else download them from the Hub.

    Raises `InputError` for an unknown name, and `DownloadError` if the Hub stays unavailable.
    `sleep` waits between retries, and may raise to cancel the download.
    """
    return find_local_weights(name, pretrained_directory) or _download_with_retries(name, sleep)


def find_local_weights(name: str, pretrained_directory: Path | None) -> Path | None:
    """Return the weights in `pretrained_directory` or the Hub's cache, or None if in neither."""
    if pretrained_directory and name in (entry.name for entry in pretrained_directory.glob("*")):
        path = pretrained_directory / name / WEIGHTS_FILE_NAME
        if not path.is_file():
            raise InputError(
                f"The pretrained model's directory {name!r} has no {WEIGHTS_FILE_NAME}."
            )
        return path
    if not _HUB_NAME.fullmatch(name):
        raise InputError(
            f"pretrained is {name!r:.80}, which is neither a name on Hugging Face, such as "
            f"{RECOMMENDED_MODEL}, nor a directory on the training machine."
        )
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, WEIGHTS_FILE_NAME)
    except errors.HFValidationError:  # The download reports it as an unknown name.
        return None
    return Path(cached) if isinstance(cached, str) else None


def needs_weights(state: Mapping[str, Any]) -> bool:
    """Return whether a job that resumes from the checkpoint `state` may read the weights again."""
    if state["final"]:
        return False
    return search_needs_initial_weights(state["plan"]["strategy"], state["strategy"])


def _download_with_retries(name: str, sleep: Callable[[float], None]) -> Path:
    """The Hub's client retries neither the size request nor a 5xx response to the transfer."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return _download(name)
        except InputError:
            raise
        except Exception as error:  # The Hub's errors and its HTTP client's share no other base.
            if is_disk_full(error):
                raise
            response = getattr(error, "response", None)
            cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
            message = f"Cannot download {WEIGHTS_FILE_NAME} of {name} from Hugging Face ({cause})."
            if _is_permanent(error):
                advice = "Check the name, or give a directory that holds the file."
                raise InputError(f"{message} {advice}") from error
            delay = next(delays, None)
            if delay is None:
                advice = "Check the connection or try later, or give a directory with the file."
                raise DownloadError(f"{message} {advice}") from error
            retry_after = "" if response is None else response.headers.get("Retry-After", "")
            if retry_after.isdecimal():
                delay = max(delay, min(int(retry_after), MAX_RETRY_AFTER_SECONDS))
        sleep(delay)


def _is_permanent(error: Exception) -> bool:
    """Return whether the model is unknown, private or gated, or HF_HUB_OFFLINE forbids it."""
    from huggingface_hub import errors

    if isinstance(error, errors.RepositoryNotFoundError | errors.DisabledRepoError):
        return True
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code in (400, 401, 404)
    return isinstance(error, errors.HFValidationError | errors.OfflineModeIsEnabled)


def _download(name: str) -> Path:
    """Download anonymously: the service's users must not use the machine owner's stored token."""
    import huggingface_hub as hub

    size = hub.get_hf_file_metadata(hub.hf_hub_url(name, WEIGHTS_FILE_NAME), token=False).size
    if size is None:
        raise hub.errors.FileMetadataError("The response has no Content-Length header.")
    if size > MAX_DOWNLOAD_BYTES:
        raise InputError(
            f"{name} has {size:,} bytes, over the download limit of {MAX_DOWNLOAD_BYTES >> 30} GB."
        )
    return Path(hub.hf_hub_download(name, WEIGHTS_FILE_NAME, token=False))


def read_resnet(weights: Path) -> ResNet:
    """Read a ResNet's architecture from the header of a safetensors file."""
    try:
        with safe_open(weights, "numpy") as file:
            tensor_names = file.keys()
            return ResNet({name: file.get_slice(name).get_shape() for name in tensor_names})
    except SafetensorError as error:
        message = f"The pretrained model's {WEIGHTS_FILE_NAME} is damaged: {error}."
        raise InputError(message) from None
