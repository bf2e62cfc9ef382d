"""Polls for a condition that another process makes true."""

import time


def wait_until(condition, seconds=90, ignoring=()):
    """Poll `condition`, and return its first truthy value. Raise `TimeoutError` after `seconds`."""
    deadline = time.monotonic() + seconds
    last_error = None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except ignoring as error:
            last_error = error
        time.sleep(0.05)
    raise TimeoutError(f"{condition} was not met: {last_error}")
