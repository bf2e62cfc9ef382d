"""Only a priority that an admin set counts against other users' jobs."""

from cnasv.domain import control, leases
from cnasv.schemas import JobChange
from tests.service.gateway import run_gateway


def test_neither_submitting_nor_changing_a_priority_starves_another_user(harness):
    submitted = [harness.submit_job(priority=1000) for _ in range(2)]
    for _ in range(2):
        harness(control.update_job, harness.submit_job(), JobChange(priority=999))
    other = harness.submit_job(user=harness.add_user("b"))
    harness(leases.grant_leases, 60)
    assert harness.get_leased_job_ids() == {submitted[0], other}


def test_a_job_records_whether_an_admin_set_its_priority(harness):
    job_id = harness.submit_job(priority=5)
    with run_gateway(harness.backends) as gateway, gateway.create_client("secret of a") as owner:
        changes = [
            (gateway.admin, {"name": "renamed"}, False),
            (owner, {"priority": 6}, False),
            (gateway.admin, {"priority": 6}, True),
            (owner, {"priority": 6, "name": "again"}, True),
            (owner, {"priority": 1000}, False),
        ]
        for client, change, expected in changes:
            client.patch(f"jobs/{job_id}", json=change).raise_for_status()
            assert harness.get_job(job_id).priority_by_admin == expected


def test_a_priority_that_an_admin_set_counts_against_other_users(harness):
    promoted = [harness.submit_job() for _ in range(2)]
    harness.submit_job(user=harness.add_user("b"), priority=1000)
    for job_id in promoted:
        harness(control.update_job, job_id, JobChange(priority=1), True)
    harness(leases.grant_leases, 60)
    assert harness.get_leased_job_ids() == set(promoted)
