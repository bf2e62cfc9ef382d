"""Progress bars on a terminal, and one line per 10% when standard error is redirected."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from cnasv.cli.output import print_stderr

REDRAW_SECONDS = 0.2
QUIET_SECONDS = 5
"""Work that ends within this time prints no lines to a redirected standard error."""


class ProgressBar:
    """The progress of one operation. `label` may be changed while it runs."""

    def __init__(self, label: str, display: Progress) -> None:
        self.label = label
        self._display = display
        self._task = display.add_task(label, total=1, detail="")
        self._started_at = self._drawn_at = time.monotonic()
        self._last_decile = 0

    def update(self, done: float, seconds_left: float | None = None, detail: str = "") -> None:
        """Show the completed fraction `done`. `seconds_left` is extrapolated if omitted."""
        if (now := time.monotonic()) - self._drawn_at < REDRAW_SECONDS and seconds_left is None:
            return
        if seconds_left is None and done > 0.02:
            seconds_left = (now - self._started_at) * (1 - done) / done
        if seconds_left is not None:
            detail = f"{timedelta(seconds=round(seconds_left))} left  {detail}".rstrip()
        self._drawn_at = now
        self._display.update(
            self._task, description=self.label, completed=done, detail=detail, refresh=True
        )
        if self._display.disable and int(done * 10) > self._last_decile:
            self._last_decile = int(done * 10)
            if now - self._started_at > QUIET_SECONDS:
                print_stderr(f"{self.label} {done:.0%}  {detail}")


@contextmanager
def show_progress_bar(label: str) -> Iterator[ProgressBar]:
    """Yield a progress bar, and erase it when the context exits."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    # Drawn only on updates: a refresh thread would take CPU time from training.
    with Progress(
        *columns,
        console=Console(stderr=True, highlight=False, markup=False, emoji=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as display:
        yield ProgressBar(label, display)
