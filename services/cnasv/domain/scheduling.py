"""The scheduler: a pure function from queued jobs and devices to grants and wait reasons.

Jobs are ordered by priority, then by fair share. The first job that does not fit reserves devices.
Later jobs may backfill those devices only if they will finish before the reservation starts.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

JOB_OVERHEAD_SECONDS = 15
"""A job's run time beyond its budget, to fetch its dataset and store its model."""
USER_PRIORITY_CAP = 0
"""The highest priority that a non-admin's job has against other users' jobs. It is the default
priority, because with any higher cap one user could starve everyone who sets none."""
RESERVED_REASON = "The free devices are reserved for a larger job that is ahead in the queue."


class Request(NamedTuple):
    """A queued job's request for devices."""

    id: str
    owner_id: str
    device_count: int
    priority: int
    created_at: float
    seconds_left: float | None
    kind: str | None
    """The device kind that the job was planned for, once it has a checkpoint."""
    priority_by_admin: bool = False

    @property
    def cluster_priority(self) -> int:
        """The priority against other users. Above the cap, it orders only the owner's jobs."""
        return self.priority if self.priority_by_admin else min(self.priority, USER_PRIORITY_CAP)


def _get_sort_key(request: Request) -> tuple[int, int, float, str]:
    return -request.cluster_priority, -request.priority, request.created_at, request.id


class DeviceOffer(NamedTuple):
    """A device and its availability."""

    id: str
    worker: str
    kind: str
    networked: bool
    obstacle: str | None
    free_in_seconds: float | None
    """The remaining run time of the job on it: 0 if unknown, None if there is no job."""


@dataclass
class FairShareState:
    """Orders users by leased device count, then by recent usage, lowest first."""

    device_counts: Counter[str]
    usage: Mapping[str, float]

    def iter_in_order(self, requests: Iterable[Request]) -> Iterator[Request]:
        """Yield `requests` in scheduling order.

        If the caller updates `device_counts` during iteration, that affects the remaining order.
        """
        queues: dict[str, deque[Request]] = defaultdict(deque)
        for request in sorted(requests, key=_get_sort_key):
            queues[request.owner_id].append(request)

        def get_owner_key(owner_id: str) -> tuple[int, int, float, float, str]:
            next_request = queues[owner_id][0]
            priority = next_request.cluster_priority
            return (
                -priority,
                self.device_counts[owner_id],
                self.usage[owner_id],
                next_request.created_at,
                owner_id,
            )

        heap = sorted(map(get_owner_key, queues))
        while heap:
            owner_id = heapq.heappop(heap)[-1]
            yield queues[owner_id].popleft()
            if queues[owner_id]:
                heapq.heappush(heap, get_owner_key(owner_id))


@dataclass
class _Pool:
    """Devices that can run one job together: of one kind, on one worker or on networked workers."""

    kind: str
    total_count: int = 0
    free_by_worker: dict[str, list[str]] = field(default_factory=dict)
    free_count: int = 0
    release_seconds: list[float] = field(default_factory=list)
    """For each leased device, the time until it becomes free."""
    reserved_until_seconds: float | None = None
    """The time until the job that has reserved the free devices can start."""

    @property
    def usable_count(self) -> int:
        return self.free_count + len(self.release_seconds)

    def can_start(self, device_count: int, run_seconds: float) -> bool:
        """Return whether a job fits now, and would finish before any reservation starts."""
        reserved_until = self.reserved_until_seconds
        ends_in_time = reserved_until is None or run_seconds <= reserved_until
        return self.free_count >= device_count and ends_in_time

    def get_wait_seconds(self, device_count: int) -> float:
        """Return the time until `device_count` devices are free."""
        return sorted(self.release_seconds)[device_count - self.free_count - 1]

    def allocate(self, device_count: int) -> list[str]:
        """Take free devices from as few workers as possible, preferring the best fit."""
        device_ids: list[str] = []
        while missing_count := device_count - len(device_ids):
            sizes = {worker: len(ids) for worker, ids in self.free_by_worker.items()}
            sufficient_workers = [worker for worker, size in sizes.items() if size >= missing_count]
            if sufficient_workers:
                worker = min(sufficient_workers, key=sizes.__getitem__)
            else:
                worker = max(sizes, key=sizes.__getitem__)
            device_ids += self.free_by_worker[worker][:missing_count]
            del self.free_by_worker[worker][:missing_count]
            if not self.free_by_worker[worker]:
                del self.free_by_worker[worker]
        self.free_count -= device_count
        return device_ids


class _Rejection(NamedTuple):
    """Why jobs with the same device needs that run for at least `min_run_seconds` must wait."""

    min_run_seconds: float
    reason: str


class Schedule:
    """One scheduling pass: device ids in `grants`, and wait reasons in `reasons`, by job id."""

    def __init__(
        self, requests: Iterable[Request], offers: Iterable[DeviceOffer], fair_share: FairShareState
    ):
        self.grants: dict[str, list[str]] = {}
        self.backfilled_job_ids: set[str] = set()
        self.reasons: dict[str, str] = {}
        self._obstacles: set[str] = set()
        self._pools = self._group_into_pools(offers)
        self._max_pool_size = Counter[str]()
        for pool in self._pools:
            self._max_pool_size[pool.kind] = max(self._max_pool_size[pool.kind], pool.total_count)
        self._rejections: dict[tuple[int, bool], _Rejection] = {}
        for request in fair_share.iter_in_order(requests):
            if reason := self._try_grant(request):
                self.reasons[request.id] = reason
            else:
                fair_share.device_counts[request.owner_id] += request.device_count

    def _group_into_pools(self, offers: Iterable[DeviceOffer]) -> list[_Pool]:
        pools: dict[tuple[str, str], _Pool] = {}
        for offer in offers:
            key = offer.kind, "" if offer.networked else offer.worker
            pool = pools.get(key) or pools.setdefault(key, _Pool(offer.kind))
            pool.total_count += 1
            if offer.obstacle:
                self._obstacles.add(offer.obstacle)
            elif offer.free_in_seconds is None:
                pool.free_by_worker.setdefault(offer.worker, []).append(offer.id)
                pool.free_count += 1
            else:
                pool.release_seconds.append(offer.free_in_seconds)
        return sorted(pools.values(), key=lambda pool: (pool.kind != "gpu", pool.free_count))

    def _try_grant(self, request: Request) -> str | None:
        """Grant `request` its devices and return None, or return why it must wait."""
        device_count = request.device_count
        seconds_left = request.seconds_left
        run_seconds = math.inf if seconds_left is None else seconds_left + JOB_OVERHEAD_SECONDS
        # A job that was planned for a GPU would make almost no progress on a CPU.
        needs_gpu = request.kind == "gpu" and self._max_pool_size["gpu"] >= device_count
        # Pools only fill up, so the rejection of a shorter job with these needs still applies.
        rejection = self._rejections.get((device_count, needs_gpu))
        if rejection and rejection.min_run_seconds <= run_seconds:
            return rejection.reason
        pools = [pool for pool in self._pools if pool.kind == "gpu" or not needs_gpu]
        for pool in pools:
            if pool.can_start(device_count, run_seconds):
                self.grants[request.id] = pool.allocate(device_count)
                if pool.reserved_until_seconds is not None:
                    self.backfilled_job_ids.add(request.id)
                release_seconds = 0 if seconds_left is None else run_seconds
                pool.release_seconds += [release_seconds] * device_count
                return None
        candidate_pools = [pool for pool in pools if pool.usable_count >= device_count]
        reason = self._describe_wait(device_count, candidate_pools)
        unreserved_pools = [pool for pool in candidate_pools if pool.reserved_until_seconds is None]
        # A single-device job takes the next free device, and needs no reservation.
        if unreserved_pools and device_count > 1:
            soonest = min(
                unreserved_pools,
                key=lambda pool: (pool.kind != "gpu", pool.get_wait_seconds(device_count)),
            )
            soonest.reserved_until_seconds = soonest.get_wait_seconds(device_count)
        else:
            min_run_seconds = run_seconds if reason == RESERVED_REASON else 0
            self._rejections[device_count, needs_gpu] = _Rejection(min_run_seconds, reason)
        return reason

    def _describe_wait(self, device_count: int, candidate_pools: list[_Pool]) -> str:
        requirement = "a device" if device_count == 1 else f"{device_count} devices"
        if not self._pools:
            return "No worker has registered yet."
        if device_count > (max_pool_size := max(self._max_pool_size.values())):
            return (
                f"The job can never start on this cluster: it needs {requirement}, and at most "
                f"{max_pool_size} can work together."
            )
        if not candidate_pools:
            obstacles = " or ".join(sorted(self._obstacles))
            return f"The job needs {requirement}, but the eligible devices are {obstacles}."
        if any(pool.free_count >= device_count for pool in candidate_pools):
            return RESERVED_REASON
        return f"Waiting for {requirement} to become free."
