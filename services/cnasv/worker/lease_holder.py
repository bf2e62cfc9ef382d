"""The worker's side of the lease lifecycle, which job attempts and import attempts share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session
from tenacity import Retrying, retry_if_exception, wait_fixed

from cnasv.domain import cooldowns
from cnasv.failures import DISK_FULL, STORE_FULL, AttemptFailure, classify_error
from cnasv.infra.outages import is_outage, is_store_full
from cnasv.infra.periodic import run_periodically
from cnasv.worker.children import AttemptAbortedError, ChildFailedError
from cnasv.worker.context import WorkerContext
from cnasv.worker.devices import DeviceBusyError
from nas_core.core.errors import JobStoppedError

OUTAGE_TIMEOUT_SECONDS = 600

ReleaseFunction = Callable[[Session, AttemptFailure | None], None]

log = logging.getLogger(__name__)


def retry_on_outage[Result](
    operation: Callable[[], Result], should_stop: Callable[[], bool]
) -> Result:
    """Call `operation`, and retry it each second while the database or the store is unavailable.

    The last error is raised after `OUTAGE_TIMEOUT_SECONDS`, or once `should_stop` returns True.
    """
    retrying = Retrying(
        retry=retry_if_exception(is_outage),
        wait=wait_fixed(1),
        stop=lambda state: (
            should_stop() or (state.seconds_since_start or 0) > OUTAGE_TIMEOUT_SECONDS
        ),
        reraise=True,
    )
    return retrying(operation)


@contextmanager
def hold_lease(
    context: WorkerContext,
    renew: Callable[[], object],
    renewal_interval_seconds: float,
    release: ReleaseFunction,
) -> Iterator[None]:
    """Renew a claimed lease while the block runs, and release the attempt if the block raises."""
    with (
        run_periodically("lease renewal", renew, renewal_interval_seconds),
        release_on_error(context, release),
    ):
        yield


@contextmanager
def release_on_error(context: WorkerContext, release: ReleaseFunction) -> Iterator[None]:
    """Suppress any exception of the block, and call `release` with the failure that it means."""
    failure = None
    cooldown_reason = None
    try:
        yield
        return
    except (JobStoppedError, AttemptAbortedError, DeviceBusyError):
        pass
    except ChildFailedError as error:
        failure = error.failure
    except Exception as error:
        log.exception("An attempt failed")
        if is_store_full(error):
            failure = None if is_outage(error) else STORE_FULL
            cooldown_reason = cooldowns.STORE_FULL
        elif not is_outage(error):  # An outage does not count against the retry limit.
            # Only the type: the text of a storage error can contain hosts and paths.
            message = f"The worker raised {type(error).__name__}. See its log for details."
            failure = classify_error(error) or AttemptFailure(message, "error")
        elif not isinstance(error, SQLAlchemyError):
            cooldown_reason = cooldowns.STORE_UNREACHABLE
    if failure == DISK_FULL:
        cooldown_reason = cooldowns.DISK_FULL

    def report_and_release() -> None:
        # Before the release, or the work could be reassigned to the worker that cannot run it.
        with suppress(OSError):
            context.report_status()
        if cooldown_reason:
            context.start_cooldown(cooldown_reason)
        with context.backends.transaction() as session:
            release(session, failure)

    retry_on_outage(report_and_release, context.shutting_down.is_set)
