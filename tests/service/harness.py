"""Calls the domain layer directly, with no role running."""

import time

from sqlalchemy import select, update

from cnasv.domain import events, jobs, leases, users, workers
from cnasv.domain.attempts import Attempt
from cnasv.infra.tables import Dataset, Device, Lease, Worker
from cnasv.schemas import Outcome
from nas_core.schema.options import JobOptions

OUTCOME = Outcome(metric="accuracy", test_score=1, parameters=1, latency_ms=1, seconds=1)


class DomainHarness:
    """One user, one ready dataset and one worker with two slots. Each call is a transaction."""

    def __init__(self, backends):
        self.backends = backends
        self.user = self.add_user("a")
        self.dataset = self.add_dataset("ready")
        self.add_worker("w", 2)

    def __call__(self, action, *arguments):
        with self.backends.transaction() as session:
            return action(session, *arguments)

    def add_user(self, name):
        self(users.add_token, name, f"secret of {name}", False)
        return self(users.authenticate_token, f"secret of {name}")

    def add_worker(self, name, slot_count, kind="cpu", **attributes):
        devices = [
            Device(id=f"{name}/{kind}{slot}", worker_name=name, kind=kind, name="", address="")
            for slot in range(slot_count)
        ]
        self(workers.register_worker, Worker(name=name, **attributes), devices, 60)

    def add_dataset(self, state):
        columns = {"name": "d", "bytes": 1, "content": "0", "options": {}}
        dataset = Dataset(id=state, owner_id=self.user.id, state=state, **columns)
        self(lambda session: session.add(dataset))
        return dataset

    def submit_job(self, dataset=None, user=None, **options):
        time.sleep(0.002)  # SQLite's clock has millisecond resolution.
        user = user or self.user
        dataset = dataset or self.dataset
        return self(jobs.submit_job, user, dataset, JobOptions(**options)).id

    def start_attempt(self, job_id):
        self(leases.grant_leases, 60)
        attempt = Attempt(job_id, self.get_job(job_id).attempt)
        assert self(attempt.claim, "w")
        time.sleep(0.002)
        return attempt

    def get_job(self, job_id):
        return self(jobs.get_job, self.user, job_id)

    def get_leased_job_ids(self):
        return set(self(lambda session: session.scalars(select(Lease.job_id)).all()))

    def update_all(self, table, **values):
        self(lambda session: session.execute(update(table).values(**values)))

    def expire_leases(self, table=Lease):
        self.update_all(table, expires_at=0)

    def get_history(self, job_id):
        page, _ = self(events.read_page, job_id, 0)
        assert [event.id for event in page] == list(range(1, len(page) + 1))
        return [event.body.get("state") or event.body["text"] for event in page]
