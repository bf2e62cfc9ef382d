"""Runs a function periodically in a background thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cnasv.infra.outages import is_outage

log = logging.getLogger(__name__)


@contextmanager
def run_periodically(
    name: str, task: Callable[[], object], interval_seconds: float, join_on_exit: bool = True
) -> Iterator[None]:
    """Call `task` every `interval_seconds` until the context exits, even if it raises.

    Only the first of several consecutive failures is logged.
    """
    finished = threading.Event()

    def run_loop() -> None:
        is_failing = False
        while not finished.wait(interval_seconds):
            try:
                task()
            except Exception as error:
                if not is_failing:
                    log.warning(
                        "A periodic task is failing",
                        extra={"task": name, "error": str(error)},
                        exc_info=not is_outage(error),
                    )
                is_failing = True
            else:
                if is_failing:
                    log.info("A periodic task has recovered", extra={"task": name})
                is_failing = False

    thread = threading.Thread(target=run_loop, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        if join_on_exit:
            thread.join()
