"""Test doubles: a gateway without workers, and a running job whose events the caller emits."""

from contextlib import ExitStack
from random import Random
from typing import get_args

import httpx2

from cnasv.cli.sockets import listen
from cnasv.domain import events, jobs, users
from cnasv.infra import tables
from cnasv.infra.backends import Backends
from cnasv.infra.settings import Settings
from nas_core.core.serialization import to_json
from nas_core.planning.planner import make_plan
from nas_core.schema.events import CandidateEvaluated, Phase, Planned, Progress
from nas_core.schema.options import JobOptions
from nas_core.schema.plan import DeviceProfile
from nas_core.schema.reports import Candidate, DatasetReport, Mutation, MutationType
from tests.service.processes import start_cli

DATASET_REPORT = DatasetReport(
    task="classification",
    classes=["a", "b"],
    splits={"train": 2000, "val": 200, "test": 200},
    split_origins={"train": "given", "val": "given", "test": "given"},
    class_counts={"train": [1000, 1000], "val": [100, 100], "test": [100, 100]},
    usual_size=(32, 32),
    stored_size=(32, 32),
    skipped=[],
    warnings=[],
)
_ORIGINS_BY_PARENT_COUNT = ("root", "mutation", "crossover")


class GatewayProcess(ExitStack):
    """A gateway subprocess on a loopback port. Other roles start only on request."""

    def __init__(self, home):
        super().__init__()
        self.backends = Backends(Settings(home=home))
        self.token = self.backends.settings.get_admin_token()
        self._gateway_stack = self.enter_context(ExitStack())
        self._port = 0
        self.start_gateway()
        self.link = f"{self.url}/#token={self.token}"

    def start_gateway(self):
        """Start the gateway, on the same port after a restart, and wait until it responds."""
        with listen("127.0.0.1", self._port) as listener:
            self._port = listener.getsockname()[1]
            descriptor = listener.fileno()
            arguments = [
                "gateway",
                "--home",
                self.backends.settings.home,
                "--descriptor",
                descriptor,
            ]
            self._gateway_stack.enter_context(start_cli(*arguments, pass_fds=[descriptor]))
        self.url = f"http://127.0.0.1:{self._port}"
        httpx2.get(f"{self.url}/healthz", timeout=60, trust_env=False).raise_for_status()

    def stop_gateway(self):
        """Stop the gateway, and leave the other roles running."""
        self._gateway_stack.close()

    def start_role(self, role, **environment):
        """Start a worker or a monitor with additional environment variables."""
        home = self.backends.settings.home
        self.enter_context(start_cli(role, "--home", home, environment=environment))


class FakeJob:
    """A job in the state "running" that has no worker. The caller sets its events and state."""

    def __init__(self, backends):
        self._backends = backends
        self._attempt = 0
        options = JobOptions(strategy="evolution", steps=5000)
        with backends.transaction() as session:
            users.ensure_admin_token(session, backends.settings.get_admin_token())
            self.owner = users.authenticate_token(session, backends.settings.get_admin_token())
            dataset = tables.Dataset(
                owner_id=self.owner.id, name="a", bytes=1, content="", options={}
            )
            session.add(dataset)
            session.flush()
            self.id = jobs.submit_job(session, self.owner, dataset, options).id
        self.plan = make_plan(DATASET_REPORT, options, DeviceProfile("float32", 0, 16), 0)
        self.start_attempt()

    def start_attempt(self, *events_before_plan):
        """Start a new attempt, and emit the events with which a worker begins a search."""
        self._attempt += 1
        self._event_count = 0
        self.set_state("running", attempt=self._attempt, attempt_events=0)
        self.emit_events(*events_before_plan, Planned(self.plan), Phase("search"))

    def emit_events(self, *new_events):
        """Store events as if the current attempt's worker had sent them."""
        bodies = list(map(to_json, new_events))
        with self._backends.transaction() as session:
            events.store_attempt_events(session, self.id, self._attempt, self._event_count, bodies)
        self._event_count += len(new_events)

    def set_state(self, state, **column_values):
        """Transition the job to `state`, and set other columns of its row."""
        with self._backends.transaction() as session:
            jobs.transition_job(session, self.id, to=state, **column_values)

    def get_row(self):
        """Return the job's current database row."""
        with self._backends.transaction() as session:
            return session.get_one(tables.Job, self.id)


def make_progress_events(steps, loss=None):
    """Return a `Progress` event for each step, with a constant `loss` or a decreasing one."""
    return [Progress(step, 0.5, 60, loss or 1 / step**0.2, 1000 + step % 50) for step in steps]


def make_candidate_events(count, steps_per_candidate=1):
    """Return a lineage in which each child has one recent parent, and every seventh has two."""
    rng = Random(0)
    candidate_events = []
    for index in range(count):
        recent_ids = range(max(0, index - 30), index)
        parent_count = min(index, 1 if index % 7 else 2)
        parent_ids = tuple(rng.sample(recent_ids, parent_count))
        mutation = Mutation(index, rng.choice(get_args(MutationType)), "unit2", 0)
        parameter_count = 20_000 + 300 * index + rng.randrange(9000)
        child = Candidate(
            id=index,
            origin=_ORIGINS_BY_PARENT_COUNT[parent_count],
            parents=parent_ids,
            ancestor=min(parent_ids, default=None),
            mutations=(mutation,) if parent_ids else (),
            parameters=parameter_count,
            multiply_adds=90 * parameter_count,
            fitness=0.9 - 2 / (index + 8) + rng.random() / 50,
        )
        candidate_events.append(CandidateEvaluated((index + 1) * steps_per_candidate, child, None))
    return candidate_events
