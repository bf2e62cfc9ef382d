"""The scheduler as a function of waiting jobs and devices."""

from collections import Counter, defaultdict
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cnasv.domain.scheduling import (
    JOB_OVERHEAD_SECONDS,
    RESERVED_REASON,
    DeviceOffer,
    FairShareState,
    Request,
    Schedule,
)

_arrival_times = count()


def make_request(name, devices=1, owner="a", priority=0, seconds=600, kind=None, by_admin=False):
    return Request(name, owner, devices, priority, next(_arrival_times), seconds, kind, by_admin)


def make_offers(name, *free_in_seconds, kind="gpu", networked=False, obstacle=None):
    return [
        DeviceOffer(f"{name}{index}", name, kind, networked, obstacle, seconds)
        for index, seconds in enumerate(free_in_seconds)
    ]


def run_scheduler(jobs, offers, device_owners=(), **usage):
    return Schedule(jobs, offers, FairShareState(Counter(device_owners), defaultdict(float, usage)))


def test_jobs_are_ordered_by_priority_then_round_robin_by_user():
    jobs = [make_request(f"a{index}") for index in range(3)] + [
        make_request(f"b{index}", owner="b") for index in range(3)
    ]
    offers = make_offers("m", None, None, None, None)
    assert list(run_scheduler(jobs, offers).grants) == ["a0", "b0", "a1", "b1"]
    assert list(run_scheduler(jobs, offers, device_owners="aa").grants) == ["b0", "b1", "a0", "b2"]
    assert list(run_scheduler(jobs, offers[:1], a=9.0).grants) == ["b0"]
    urgent = make_request("urgent", priority=1, by_admin=True)
    assert list(run_scheduler([*jobs, urgent], offers[:1], "aa").grants) == ["urgent"]


def test_a_non_admins_priority_orders_their_own_jobs_and_can_only_yield_to_others():
    jobs = [make_request(f"a{priority}", priority=priority) for priority in (0, 999, 1000)]
    jobs += [make_request("b-1", owner="b", priority=-1), make_request("b0", owner="b")]
    grants = run_scheduler(jobs, make_offers("m", *[None] * 5)).grants
    assert list(grants) == ["a1000", "b0", "a999", "a0", "b-1"]


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=30), st.integers(0, 1000))
def test_no_priority_of_a_non_admin_starves_another_user(priorities, other_priority):
    jobs = [
        make_request(f"a{index}", priority=priority) for index, priority in enumerate(priorities)
    ]
    jobs.append(make_request("other", owner="b", priority=other_priority))
    assert "other" in run_scheduler(jobs, make_offers("m", None, None)).grants


def test_only_jobs_that_end_before_a_reservation_are_backfilled():
    jobs = [
        make_request("large", 3),
        make_request("long", seconds=900),
        make_request("open", seconds=None),
        make_request("short"),
    ]
    result = run_scheduler(jobs, make_offers("m", None, None, 800, 5000))
    assert list(result.grants) == ["short"]
    assert result.reasons == {
        "large": "Waiting for 3 devices to become free.",
        "long": RESERVED_REASON,
        "open": RESERVED_REASON,
    }


def test_a_job_stays_on_one_machine_if_it_can_and_spans_only_networked_ones():
    networked_offers = make_offers("x", None, networked=True) + make_offers(
        "y", None, None, networked=True
    )
    assert run_scheduler(
        [make_request("two", 2), make_request("one")], networked_offers
    ).grants == {
        "two": ["y0", "y1"],
        "one": ["x0"],
    }
    assert run_scheduler([make_request("three", 3)], networked_offers).grants == {
        "three": ["y0", "y1", "x0"]
    }
    isolated_offers = make_offers("x", None) + make_offers("y", None, None)
    result = run_scheduler([make_request("three", 3), make_request("one")], isolated_offers)
    assert (
        "never start on this cluster: it needs 3 devices, and at most 2" in result.reasons["three"]
    )
    assert result.grants == {"one": ["x0"]}


def test_externally_used_gpu_is_neither_granted_nor_waited_for():
    offers = make_offers("m", None, None)
    offers[0] = offers[0]._replace(obstacle="in use by another program")
    result = run_scheduler([make_request("two", 2), make_request("one", seconds=None)], offers)
    assert result.grants == {"one": ["m1"]}
    assert result.reasons["two"].endswith("eligible devices are in use by another program.")


def test_gpus_are_preferred_and_required_by_jobs_planned_for_them():
    cpu = make_offers("c", None, kind="cpu")
    assert run_scheduler([make_request("new")], cpu + make_offers("g", None)).grants == {
        "new": ["g0"]
    }
    assert (
        run_scheduler([make_request("begun", kind="gpu")], cpu + make_offers("g", 50)).grants == {}
    )
    assert run_scheduler([make_request("begun", kind="gpu")], cpu).grants == {"begun": ["c0"]}


JOBS = st.lists(
    st.tuples(st.integers(1, 4), st.sampled_from("abc"), st.integers(0, 1), st.integers(1, 99)),
    max_size=12,
)
MACHINES = st.lists(
    st.tuples(st.lists(st.none() | st.integers(0, 99), min_size=1, max_size=4), st.booleans()),
    max_size=4,
)


@settings(max_examples=200)
@given(JOBS, MACHINES)
def test_each_job_gets_all_devices_or_a_reason_and_no_device_is_granted_twice(
    job_parameters, machines
):
    jobs = {
        str(index): make_request(str(index), *parameters)
        for index, parameters in enumerate(job_parameters)
    }
    offers = {
        offer.id: offer
        for index, (free_in_seconds, networked) in enumerate(machines)
        for offer in make_offers(f"m{index}-", *free_in_seconds, networked=networked)
    }
    result = run_scheduler(jobs.values(), offers.values())
    assert sorted([*result.grants, *result.reasons]) == sorted(jobs)
    granted = [device for devices in result.grants.values() for device in devices]
    assert len(granted) == len(set(granted))
    for name, devices in result.grants.items():
        granted_offers = [offers[device] for device in devices]
        assert len(granted_offers) == jobs[name].device_count and all(
            offer.free_in_seconds is None for offer in granted_offers
        )
        assert len({offer.worker for offer in granted_offers}) == 1 or all(
            offer.networked for offer in granted_offers
        )


@pytest.mark.parametrize("small_job_seconds", [20, 90, 400])
def test_an_endless_stream_of_small_jobs_does_not_delay_a_large_one(small_job_seconds):
    end_times = dict(zip(("m0", "m1", "m2", "m3"), (0, 30, 170, 300), strict=True))
    large = make_request("large", 4)
    for now in count():
        seconds_left = [end - now if end > now else None for end in end_times.values()]
        small = [
            make_request(f"small{index}", owner="b", seconds=small_job_seconds)
            for index in range(4)
        ]
        grants = run_scheduler([large, *small], make_offers("m", *seconds_left)).grants
        if "large" in grants:
            break
        end_times |= {
            device: now + small_job_seconds + JOB_OVERHEAD_SECONDS for [device] in grants.values()
        }
    assert now == 300
    assert (end_times["m0"] > 0) == (small_job_seconds < 300)
