"""The events that a running job emits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nas_core.networks.blueprint import Blueprint
from nas_core.schema.plan import Plan
from nas_core.schema.reports import Candidate, CellSearchReport


@dataclass(frozen=True)
class Planned:
    """The job has its plan. Emitted again after every resume."""

    plan: Plan
    kind: Literal["planned"] = "planned"


@dataclass(frozen=True)
class Resumed:
    """The job resumed from its checkpoint at `step`. Later steps are repeated."""

    step: int
    kind: Literal["resumed"] = "resumed"


@dataclass(frozen=True)
class Phase:
    """The job entered a phase."""

    name: Literal["search", "training", "comparison", "export"]
    kind: Literal["phase"] = "phase"


@dataclass(frozen=True)
class Progress:
    """Training statistics since the previous progress event."""

    step: int
    done: float
    """The completed fraction of the whole job."""
    seconds_left: float
    loss: float | None
    """None if training has diverged."""
    images_per_second: float
    kind: Literal["progress"] = "progress"


@dataclass(frozen=True)
class Validated:
    """The plan's metric for the network that is being trained."""

    step: int
    score: float
    kind: Literal["validated"] = "validated"


@dataclass(frozen=True)
class CandidateEvaluated:
    """The search evaluated a candidate."""

    step: int
    candidate: Candidate
    discarded: int | None
    """The id of the candidate that was evicted from the population, if any."""
    kind: Literal["born"] = "born"


@dataclass(frozen=True)
class Cells:
    """The cells that a cell search would select if it ended now."""

    step: int
    found: CellSearchReport
    kind: Literal["cells"] = "cells"


@dataclass(frozen=True)
class BestNetworkChanged:
    """The best network so far has changed."""

    blueprint: Blueprint
    kind: Literal["leading"] = "leading"


Event = (
    Planned
    | Resumed
    | Phase
    | Progress
    | Validated
    | CandidateEvaluated
    | Cells
    | BestNetworkChanged
)

EventSink = Callable[[Event], None]
"""Receives every event of a job, in order, on the training thread."""
