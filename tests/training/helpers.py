"""Builds a job's training components and strategy without the runner."""

import torch

from nas_core.search.registry import get_strategy_class
from nas_core.search.strategy import SearchContext
from nas_core.training.budget_clock import BudgetClock
from nas_core.training.components import build_components
from nas_core.training.environment import Environment
from nas_core.training.trainer import Trainer


def make_components(data, plan, device="cpu"):
    return build_components(Environment(data, plan, torch.device(device)))


def make_strategy(components, files_directory=None, emit=lambda event: None):
    """Return the plan's strategy, with a trainer whose clock counts steps."""
    plan = components.environment.plan
    trainer = Trainer(components, BudgetClock("steps", 0))
    context = SearchContext(plan, components, trainer, files_directory, emit)
    return get_strategy_class(plan.strategy)(context)
