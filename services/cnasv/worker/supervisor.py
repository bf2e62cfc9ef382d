"""Runs one worker's part of a job attempt.

It fetches the dataset and runs the worker's ranks. The worker that has rank 0 also publishes the
events, checkpoints, previews and final bundle.
"""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

from sqlalchemy.orm import Session

from cnasv.domain.attempts import Assignment, Attempt, LeaseStatus, is_nccl_disabled
from cnasv.failures import AttemptFailure
from cnasv.infra.periodic import run_periodically
from cnasv.schemas import StateChanged
from cnasv.worker.bundles import PreviewPublisher, read_outcome, store_bundle
from cnasv.worker.checkpoints import CheckpointMirror, describe_checkpoint_error
from cnasv.worker.children import ChildProcessGroup
from cnasv.worker.context import WorkerContext
from cnasv.worker.lease_holder import hold_lease, retry_on_outage
from cnasv.worker.messages import (
    CheckpointWritten,
    ControlMessage,
    EventEmitted,
    PreviewWritten,
    RankProcessConfig,
    RendezvousOpened,
)
from cnasv.worker.outbox import Outbox
from nas_core.core.errors import JobStoppedError
from nas_core.planning.pretrained import locate_weights
from nas_core.schema.options import JobOptions, parse_duration
from nas_core.schema.strategies import get_strategy_spec

RENEWAL_INTERVAL_SECONDS = 1.0
PUBLISH_INTERVAL_SECONDS = 0.25
READINESS_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def run_job(context: WorkerContext, attempt: Attempt) -> None:
    """Claim `attempt` and run it to its end. A duplicate or stale queue message does nothing."""
    with context.backends.transaction() as session:
        assignment = attempt.claim(session, context.name)
    if assignment:
        _Supervisor(context, attempt, assignment).run()


class _Supervisor:
    def __init__(self, context: WorkerContext, attempt: Attempt, assignment: Assignment) -> None:
        self._context = context
        self._attempt = attempt
        self._assignment = assignment
        self._job = assignment.job
        self._transaction = context.backends.transaction
        self._ranks = ChildProcessGroup(context.settings.lease_seconds)
        self._outbox = Outbox(context.backends.queues, attempt)
        self._is_aborted = False
        self._pretrained_path: Path | None = None
        self._previews = PreviewPublisher(context.backends, attempt, self._outbox)
        self._latest_checkpoint: CheckpointWritten | None = None
        self._checkpoint_error: str | None = None
        self._checkpoints = CheckpointMirror(context.backends, attempt, assignment)

    def run(self) -> None:
        with (
            # In its own thread, so that a slow queue delays neither the ranks nor lease renewal.
            run_periodically("event publishing", self._outbox.publish, PUBLISH_INTERVAL_SECONDS),
            hold_lease(self._context, self._renew_lease, RENEWAL_INTERVAL_SECONDS, self._release),
            self._context.disk.create_scratch_directory() as scratch_directory,
        ):
            if 0 in self._assignment.devices:
                self._run_ranks(scratch_directory)
                bundle_directory = scratch_directory / "bundle"
                retry_on_outage(lambda: self._publish_bundle(bundle_directory), self._should_stop)
            else:
                with suppress(JobStoppedError):
                    self._run_ranks(scratch_directory)
                with self._transaction() as session:
                    self._attempt.free_devices(session, self._context.name)

    def _should_stop(self) -> bool:
        return self._context.shutting_down.is_set() or self._is_aborted

    def _renew_lease(self) -> LeaseStatus | None:
        """Renew the leases and relay requests to the ranks. Return None after aborting."""
        context = self._context
        with self._transaction() as session:
            status = self._attempt.renew(session, context.name, context.settings.lease_seconds)
        stop = bool(
            status and (status.request or status.draining or context.shutting_down.is_set())
        )
        if not status or status.request == "cancel" or (stop and not self._ranks.has_started):
            self._is_aborted = True
            self._ranks.kill_all()
            # Released from this thread, because the attempt's own may be blocked in a download.
            with self._transaction() as session:
                self._release(session, None)
            return None
        self._outbox.acknowledge(status.stored_event_count)
        endpoint = (status.rendezvous or {}).get("endpoint")
        self._ranks.broadcast(
            ControlMessage(
                stop=stop,
                finish=status.finishing,
                budget_seconds=parse_duration(status.budget) if status.budget else None,
                rendezvous_endpoint=tuple(endpoint) if endpoint else None,
            )
        )
        return status

    def _run_ranks(self, scratch_directory: Path) -> None:
        context = self._context
        devices = self._assignment.devices
        with ExitStack() as stack:
            dataset_directory = stack.enter_context(
                context.disk.fetch_dataset(self._assignment.dataset, self._ranks.raise_if_aborted)
            )
            self._pretrained_path = self._locate_pretrained()
            self._checkpoints.restore([_get_workspace(scratch_directory, rank) for rank in devices])
            self._wait_for_other_workers()
            upload_executor = stack.enter_context(ThreadPoolExecutor(1))
            for rank, device in devices.items():
                lock_descriptor = stack.enter_context(context.inventory.acquire_device(device))
                stack.push(self._ranks)
                try:
                    config = self._make_rank_config(rank, dataset_directory, scratch_directory)
                    self._ranks.start_process(
                        "cnasv.worker.rank",
                        config,
                        config.workspace,
                        environment={"CUDA_VISIBLE_DEVICES": device.address},
                        inherited_descriptors=[lock_descriptor],
                    )
                finally:
                    # Only the rank keeps it open, so the lock is released when the rank exits.
                    os.close(lock_descriptor)
            self._handle_messages(upload_executor, _get_workspace(scratch_directory, 0))

    def _handle_messages(self, upload_executor: ThreadPoolExecutor, workspace: Path) -> None:
        """Publish the output of rank 0, which writes in `workspace`, until all ranks exit."""
        for message in self._ranks.iter_messages():
            match message:
                case EventEmitted():
                    self._outbox.add(message.body)
                case CheckpointWritten():
                    self._latest_checkpoint = message
                    upload_executor.submit(self._publish_checkpoint, message, workspace)
                case PreviewWritten():
                    upload_executor.submit(self._previews.publish, message.directory)
                case RendezvousOpened():
                    with self._transaction() as session:
                        self._attempt.publish_rendezvous(session, {"endpoint": message.endpoint})
                    self._renew_lease()  # Relays the endpoint to the local ranks without delay.

    def _locate_pretrained(self) -> Path | None:
        """Return the path of the job's pretrained weights, downloading them only if needed."""
        name = self._job.options.get("pretrained")
        if not name:
            return None
        checkpoint = self._job.checkpoint
        # For the checkpoints of release 0.1.0, which do not record it.
        spec = get_strategy_spec(JobOptions(**self._job.options).chosen_strategy)
        may_need_weights = spec.needs_initial_weights is not None
        if checkpoint and not checkpoint.get("needs_pretrained", may_need_weights):
            return None
        return locate_weights(name, self._context.settings.pretrained_dir, self._ranks.sleep)

    def _wait_for_other_workers(self) -> None:
        """Block until every worker of the attempt has the dataset.

        The rendezvous times out after seconds, whereas a download can take an hour.
        """
        if len(self._assignment.devices) < self._job.devices:
            with self._transaction() as session:
                self._attempt.report_ready(session, self._context.name)
            while (status := self._renew_lease()) and not status.all_ready:
                time.sleep(READINESS_POLL_SECONDS)

    def _make_rank_config(
        self, rank: int, dataset_directory: Path, scratch_directory: Path
    ) -> RankProcessConfig:
        job = self._job
        settings = self._context.settings
        device = self._assignment.devices[rank]
        interface, address = self._context.get_network_interface(
            across_machines=len(self._assignment.devices) < job.devices
        )
        return RankProcessConfig(
            device=device.id,
            dataset_directory=dataset_directory,
            workspace=_get_workspace(scratch_directory, rank),
            bundle_directory=scratch_directory / "bundle",
            pretrained_path=self._pretrained_path,
            options=job.options,
            oom_retry_count=job.oom_retry_count,
            rank=rank,
            world_size=job.devices,
            collectives=self._assignment.collectives,
            use_nccl=not is_nccl_disabled(job),
            network_interface=interface,
            network_address=address,
            cpu_slot_count=settings.slots if device.kind == "cpu" else 1,
            checkpoint_seconds=settings.checkpoint_seconds,
            # Longer after each interruption, in case the job is slow rather than hung.
            stall_seconds=settings.stall_seconds * (1 + job.interruption_count),
            started_at=time.monotonic(),
        )

    def _publish_checkpoint(self, checkpoint: CheckpointWritten, workspace: Path) -> None:
        """Store `checkpoint`, retrying until a newer one exists: a pause may end with this one."""

        def is_superseded() -> bool:
            return checkpoint != self._latest_checkpoint

        def publish() -> None:
            try:
                self._checkpoints.publish(checkpoint, workspace)
            except Exception as error:
                self._report_checkpoint_error(describe_checkpoint_error(error))
                raise
            self._report_checkpoint_error(None)

        if is_superseded():
            return
        try:
            retry_on_outage(publish, lambda: self._should_stop() or is_superseded())
        except Exception as error:
            details = {"job": self._job.id, "error": str(error)}
            log.warning("Failed to store a checkpoint; keeping the previous one", extra=details)

    def _report_checkpoint_error(self, message: str | None) -> None:
        """Add an event when checkpoints start to fail, and when they are stored again."""
        if message != self._checkpoint_error:
            self._checkpoint_error = message
            reason = message or "Checkpoints are being stored again."
            self._outbox.add(asdict(StateChanged("running", reason)))

    def _publish_bundle(self, directory: Path) -> None:
        prefix = f"{self._attempt.prefix}/bundle"
        bundle = store_bundle(self._context.backends.store, directory, prefix)
        with self._transaction() as session:
            self._outbox.flush_to_database(session)
            self._attempt.succeed(session, bundle, read_outcome(directory))

    def _release(self, session: Session, failure: AttemptFailure | None) -> None:
        self._outbox.flush_to_database(session)
        self._attempt.release(session, failure, self._checkpoint_error)


def _get_workspace(scratch_directory: Path, rank: int) -> Path:
    return scratch_directory / f"rank-{rank}"
