"""The subprocess that trains on one device. No other process of the service loads torch."""

import gc
import time
from pathlib import Path
from typing import TYPE_CHECKING

from cnasv.worker.child import ParentConnection, run_child
from cnasv.worker.messages import (
    CheckpointWritten,
    EventEmitted,
    PreviewWritten,
    RankProcessConfig,
    RendezvousOpened,
)
from cnasv.worker.watchdog import Watchdog
from nas_core.core.serialization import to_json

if TYPE_CHECKING:
    from nas_core.distributed.process_group import ProcessGroup
    from nas_core.schema.events import Event

RENDEZVOUS_POLL_SECONDS = 0.02


def run_rank(config: RankProcessConfig, parent: ParentConnection) -> None:
    """Run this rank's part of a job, relaying its output to the worker and requests from it."""
    watchdog = Watchdog(parent, config.stall_seconds)
    gc.disable()  # Garbage collection would add 20% to the time that these imports take.
    import torch

    from nas_core import JobOptions, Watcher
    from nas_core.data.packed import PackedDataset
    from nas_core.planning.pretrained import needs_weights
    from nas_core.runner.job import assist_job, run_job
    from nas_core.training.checkpoints import read_state_without_tensors

    gc.freeze()
    gc.enable()
    torch.set_num_threads(max(1, torch.get_num_threads() // config.cpu_slot_count))
    process_group = _join_process_group(config, parent)
    is_leader = config.rank == 0

    def on_event(event: "Event") -> None:
        if event.kind == "phase" and event.name == "export":
            watchdog.extend_timeout_for_export()
        if is_leader:
            parent.send(EventEmitted(to_json(event)))

    def on_checkpoint(directory: Path) -> None:
        state = read_state_without_tensors(directory)
        parent.send(CheckpointWritten(directory, state["meter"]["steps"], needs_weights(state)))

    watcher = Watcher(
        on_event=on_event,
        on_checkpoint=on_checkpoint,
        on_preview=lambda directory: parent.send(PreviewWritten(directory)),
        on_pulse=watchdog.record_progress,
        wants_stop=lambda: parent.control.stop,
        wants_finish=lambda: parent.control.finish,
        wanted_budget=lambda: parent.control.budget_seconds,
        checkpoint_seconds=config.checkpoint_seconds,
    )
    dataset = PackedDataset(config.dataset_directory)
    options = JobOptions(**config.options)
    if is_leader:
        run_job(
            dataset,
            options,
            config.bundle_directory,
            config.workspace,
            watcher,
            config.started_at,
            process_group,
            config.oom_retry_count,
            config.pretrained_path,
        )
    else:
        assist_job(
            dataset,
            options,
            config.workspace,
            watcher,
            process_group,
            config.oom_retry_count,
            config.pretrained_path,
        )


def _join_process_group(config: RankProcessConfig, parent: ParentConnection) -> "ProcessGroup":
    """Open the rendezvous on rank 0. Other ranks wait for the worker to relay its endpoint."""
    from nas_core.distributed.backends import RankConfig, create_process_group, join_process_group
    from nas_core.distributed.process_group import SINGLE_PROCESS

    if config.world_size == 1:
        return SINGLE_PROCESS
    rank_config = RankConfig(
        collectives=config.collectives,
        rank=config.rank,
        size=config.world_size,
        interface=config.network_interface,
        use_nccl=config.use_nccl,
    )
    if config.rank == 0:
        return create_process_group(
            rank_config,
            config.network_address,
            lambda endpoint: parent.send(RendezvousOpened(endpoint)),
        )
    while (endpoint := parent.control.rendezvous_endpoint) is None:
        time.sleep(RENDEZVOUS_POLL_SECONDS)
    return join_process_group(rank_config, endpoint)


if __name__ == "__main__":
    run_child(RankProcessConfig, run_rank)
