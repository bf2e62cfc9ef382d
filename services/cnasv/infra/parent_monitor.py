"""Detects that the parent process has exited, even if it was killed."""

import os
import select
import threading
from collections.abc import Callable


def monitor_parent(
    on_parent_exit: Callable[[], None],
    on_line: Callable[[bytes], None] = lambda line: None,
    timeout_seconds: float | None = None,
) -> None:
    """Read standard input in a thread, and call `on_parent_exit` when it closes.

    The parent holds the pipe open, and the kernel closes it when the parent dies. A parent that
    writes nothing for `timeout_seconds` also counts as dead. `on_line` receives each line that it
    writes.
    """

    def read_stdin() -> None:
        partial_line = b""
        # Not `sys.stdin`: a thread blocked in its buffer would abort the interpreter's exit.
        while select.select([0], [], [], timeout_seconds)[0] and (received := os.read(0, 4096)):
            *lines, partial_line = (partial_line + received).split(b"\n")
            for line in lines:
                on_line(line)
        on_parent_exit()

    threading.Thread(target=read_stdin, name="parent monitor", daemon=True).start()
