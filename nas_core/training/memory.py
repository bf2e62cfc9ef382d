"""Allocator tuning, memory measurement and out-of-memory handling."""

import ctypes
import mmap
import os
import platform
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nas_core.core.errors import (
    MAX_OOM_RETRY_COUNT,
    OUT_OF_MEMORY_MESSAGE,
    InputError,
    RetryableOutOfMemoryError,
)

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_OUT_OF_MEMORY_MESSAGE = re.compile("out of memory|can't allocate memory|ALLOC_FAILED|bad_alloc")


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed memory in glibc's heap, and back the heap with huge pages.

    Activations are then not returned to the kernel and faulted in again at every step. Huge pages
    make a step about 10% faster in a virtual machine.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    libc.valloc.restype = ctypes.c_void_p
    # Only address space is reserved. Once freed, it is the top of the heap.
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE)
    if start := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(start, size, mmap.MADV_HUGEPAGE)
        libc.free(start)
    try:
        yield
    finally:
        libc.malloc_trim(ctypes.c_size_t(0))


def get_peak_memory_mb(device: torch.device) -> float:
    """Return the peak allocation on a GPU, or else the process's peak resident set size."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    bytes_per_unit = 1 if platform.system() == "Darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure. The CPU and cuDNN raise `RuntimeError`."""
    if error.__context__ and is_out_of_memory(error.__context__):  # In a graph capture.
        return True
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY_MESSAGE.search(str(error)))
    )


@contextmanager
def translate_memory_errors(oom_retry_count: int) -> Iterator[None]:
    """Turn an allocation failure into a retryable error, or `InputError` if no retry is left."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        if oom_retry_count < MAX_OOM_RETRY_COUNT:
            raise RetryableOutOfMemoryError from error
        raise InputError(OUT_OF_MEMORY_MESSAGE) from error
