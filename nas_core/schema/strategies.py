"""The registry of search strategies, and the options and presets that each one accepts.

A strategy has three parts, each found by its name: a `StrategySpec` here, a planner in
`planning.registry` and a `Strategy` in `search.registry`. They are separate so that validating
options imports neither NumPy nor torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nas_core.core import plugins
from nas_core.core.errors import InputError
from nas_core.core.serialization import format_unknown_name

DEFAULT_STRATEGY = "auto"
BASELINE_STRATEGY = "baseline"
"""Trains a fixed network without a search. `compare` measures a search against it."""
FIXED_ARCHITECTURE_STRATEGY = "architecture"
"""Replaces the requested strategy when the `architecture` option is set. It is not selectable."""


@dataclass(frozen=True)
class StrategySpec:
    """What the option parser and the service need to know about a strategy."""

    options: tuple[str, ...] = ()
    """The strategy-specific options that it accepts. All other options apply to every strategy."""
    presets: tuple[str, ...] = ()
    """The presets that it can run. A preset defaults to the first strategy that lists it."""
    needs_initial_weights: Callable[[Mapping[str, Any]], bool] | None = None
    """Given the strategy's checkpoint state, whether resuming can require the pretrained weights
    file. None if it never can, because its checkpoints hold the network that it trains."""


def _has_empty_population(state: Mapping[str, Any]) -> bool:
    """Return whether no candidate has survived yet. A diverged one restarts from the weights."""
    return not state["population"]["living"]


_BACKBONE_OPTIONS = ("pretrained", "width")
_CELL_SEARCH_OPTIONS = ("space", "search_share")

_SPECS = {
    DEFAULT_STRATEGY: StrategySpec((*_BACKBONE_OPTIONS, "search_share")),
    BASELINE_STRATEGY: StrategySpec(_BACKBONE_OPTIONS),
    "evolution": StrategySpec(
        (*_BACKBONE_OPTIONS, "search_share"), ("eena-paper",), _has_empty_population
    ),
    "darts": StrategySpec(
        (*_CELL_SEARCH_OPTIONS, "second_order", "partial_channels"), ("cnasv-paper", "darts-paper")
    ),
    "oneshot": StrategySpec(_CELL_SEARCH_OPTIONS),
    "proxyless": StrategySpec(_CELL_SEARCH_OPTIONS, ("cnasv-paper",)),
    "random": StrategySpec(("space",)),
}
_PLUGIN_SPEC = StrategySpec(_CELL_SEARCH_OPTIONS)

BUILT_IN_STRATEGIES = tuple(_SPECS)
STRATEGY_SPECIFIC_OPTIONS = tuple(
    sorted({option for spec in _SPECS.values() for option in spec.options})
)


def get_strategy_spec(name: str) -> StrategySpec:
    """Return the spec of a selectable strategy. Raise `InputError` if `name` is unknown."""
    if name in _SPECS:
        return _SPECS[name]
    plugin_names = plugins.find_entry_points("strategies")
    if name not in plugin_names:
        raise InputError(format_unknown_name("strategy", name, [*_SPECS, *plugin_names]))
    return _PLUGIN_SPEC


def list_strategies_with_option(option: str) -> tuple[str, ...]:
    """Return the built-in strategies that accept a strategy-specific option."""
    return tuple(name for name, spec in _SPECS.items() if option in spec.options)


def list_strategies_with_preset(preset: str) -> tuple[str, ...]:
    """Return the strategies that can run `preset`, its default first."""
    return tuple(name for name, spec in _SPECS.items() if preset in spec.presets)


def search_needs_initial_weights(name: str, state: Mapping[str, Any]) -> bool:
    """Return whether resuming the strategy `name` from `state` can require pretrained weights."""
    predicate = _SPECS.get(name, _PLUGIN_SPEC).needs_initial_weights
    return predicate is not None and predicate(state)
