"""Sets up a job on one rank: plans it or loads its checkpoint, and builds its components."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch

from nas_core.core.errors import InputError
from nas_core.core.serialization import from_json, to_json
from nas_core.data.packed import PackedDataset
from nas_core.distributed.process_group import SINGLE_PROCESS, ProcessGroup
from nas_core.export.latency_profiler import LatencyProfiler
from nas_core.inference.latency import calibrate_reference
from nas_core.nn.network import Network
from nas_core.planning.planner import make_plan
from nas_core.planning.pretrained import locate_weights, needs_weights, split_local_path
from nas_core.planning.sources import select_model_source
from nas_core.runner.context import JobContext
from nas_core.runner.control import EventDispatcher, JobControl, Watcher
from nas_core.runner.export_estimate import estimate_export_seconds
from nas_core.runner.finalization import finalize_job
from nas_core.runner.phases import JobRunner
from nas_core.schema.constraints import LatencyFunction
from nas_core.schema.events import EventSink
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import DeviceProfile, LatencyReference, Plan
from nas_core.schema.reports import JobReport
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.checkpoints import CheckpointStore
from nas_core.training.components import build_components
from nas_core.training.device_profile import get_default_device, profile_device
from nas_core.training.environment import Environment, fork_rng
from nas_core.training.memory import retain_freed_memory, translate_memory_errors
from nas_core.training.trainer import Trainer

_OPTIONS_THAT_MAY_CHANGE = ("budget", "priority")


def run_job(
    data: PackedDataset,
    options: JobOptions,
    out: Path,
    workspace: Path,
    watcher: Watcher | None = None,
    started: float | None = None,
    team: ProcessGroup = SINGLE_PROCESS,
    halvings: int = 0,
    pretrained: Path | None = None,
    event_sinks: Sequence[EventSink] = (),
) -> JobReport:
    """Run a job and write its bundle into `out`, resuming from any checkpoint in `workspace`.

    Args:
        started: The value of `time.monotonic` from which the budget counts. By default, now.
        team: The process group, of which this rank is the leader.
        halvings: How many times to halve the batch size. Add one after each
            `RetryableOutOfMemoryError`.
        pretrained: The weights file that `options.pretrained` names, if it is already located.
        event_sinks: Each receives every event, after `watcher.on_event`.
    """
    with _open_job(
        data,
        options,
        workspace,
        watcher,
        started,
        team,
        halvings,
        pretrained,
        event_sinks,
    ) as job:
        return finalize_job(job.train(), out)


def assist_job(
    data: PackedDataset,
    options: JobOptions,
    workspace: Path,
    watcher: Watcher | None,
    process_group: ProcessGroup,
    oom_retry_count: int = 0,
    weights_path: Path | None = None,
) -> None:
    """Run a job on a rank other than the leader, which is in `run_job`.

    Each rank has its own `workspace`, and all of them must start with the same checkpoint.
    """
    with _open_job(
        data, options, workspace, watcher, None, process_group, oom_retry_count, weights_path, ()
    ) as job:
        job.train()


@contextmanager
def _open_job(
    data: PackedDataset,
    options: JobOptions,
    workspace: Path,
    watcher: Watcher | None,
    start_time: float | None,
    process_group: ProcessGroup,
    oom_retry_count: int,
    weights_path: Path | None,
    event_sinks: Sequence[EventSink],
) -> Iterator[JobRunner]:
    if options.devices != process_group.world_size:
        raise InputError(
            f"devices is {options.devices}, but this job has {process_group.world_size}. "
            "`cnasv run` and the service start one process per device; `nas_core.train` uses one."
        )
    checkpoint_store = CheckpointStore(workspace)
    checkpoint = checkpoint_store.load()
    identity = _compute_identity(data, options)
    if checkpoint and checkpoint["identity"] != identity:
        raise InputError(f"{workspace} holds a job with other data or options.")
    if checkpoint and not needs_weights(checkpoint):
        weights_path = None
    elif options.pretrained and not weights_path:
        weights_path = locate_weights(*split_local_path(options.pretrained))
    start_time = start_time or time.monotonic()
    watcher = watcher or Watcher()
    device = get_default_device()
    with retain_freed_memory(), translate_memory_errors(oom_retry_count), fork_rng(device):
        source = select_model_source(options, weights_path)
        plan = from_json(Plan, checkpoint["plan"], "plan") if checkpoint else None
        reference = _get_latency_reference(options, plan, process_group)
        latency_profiler = LatencyProfiler(data, reference)
        if plan is None:
            plan_json = None
            if process_group.is_leader:
                profile = _profile_job(data, options, device, latency_profiler)
                plan = make_plan(
                    data.report, options, profile, lambda: time.monotonic() - start_time, source
                )
                plan_json = to_json(plan)
            plan = from_json(Plan, process_group.broadcast_object(plan_json), "plan")
        plan = replace(plan, latency_reference=reference)
        torch.manual_seed(plan.seed)
        environment = Environment(
            data, plan, device, process_group, oom_retry_count, watcher.on_pulse
        )
        components = build_components(environment, source.get_weights())
        clock = BudgetClock(plan.unit, start_time, process_group)
        context = JobContext(
            components=components,
            trainer=Trainer(components, clock),
            clock=clock,
            control=JobControl(watcher, clock, process_group, options.seconds),
            watcher=watcher,
            emit=EventDispatcher([watcher.on_event, *event_sinks]),
            checkpoint_store=checkpoint_store,
            latency_profiler=latency_profiler,
        )
        job = JobRunner(context, identity)
        if checkpoint:
            job.resume(checkpoint)
        yield job


def _get_latency_reference(
    options: JobOptions, saved_plan: Plan | None, process_group: ProcessGroup
) -> LatencyReference | None:
    """Return the saved reference, or else the leader's measurement if a limit needs one."""
    if saved_plan and saved_plan.latency_reference:  # A checkpoint of version 1 has none.
        return saved_plan.latency_reference
    if not options.max_latency_ms:
        return None
    reference_json = to_json(calibrate_reference()) if process_group.is_leader else None
    return LatencyReference(**process_group.broadcast_object(reference_json))


def _profile_job(
    data: PackedDataset,
    options: JobOptions,
    device: torch.device,
    latency_profiler: LatencyFunction,
) -> DeviceProfile:
    """Return the device's profile, with the measurements that depend on the dataset."""

    def estimate_for_plan(plan: Plan) -> float:
        return estimate_export_seconds(Network(plan.initial_blueprint).to(device), data, plan)

    # A preset without a budget is timed briefly, to estimate its duration.
    budget_seconds = None if options.steps else options.seconds or 0
    return replace(
        profile_device(device, budget_seconds),
        measure_latency_ms=latency_profiler,
        estimate_export_seconds=estimate_for_plan,
    )


def _compute_identity(data: PackedDataset, options: JobOptions) -> str:
    """Only options that differ from their defaults count, so that a release can add options."""
    defaults = asdict(JobOptions())
    non_defaults = {
        name: value
        for name, value in asdict(options).items()
        if value != defaults[name] and name not in _OPTIONS_THAT_MAY_CHANGE
    }
    return json.dumps([data.manifest.digest, non_defaults, options.seconds is None], sort_keys=True)
