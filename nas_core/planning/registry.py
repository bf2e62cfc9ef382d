"""The registry of strategy planners."""

from nas_core.planning.cells import CellSearchPlanner, OneShotPlanner, RandomCellsPlanner
from nas_core.planning.evolution import EvolutionPlanner
from nas_core.planning.growth import GrowthPlanner
from nas_core.planning.proxyless import ProxylessPlanner
from nas_core.planning.strategy import StrategyPlanner

_PLANNERS: dict[str, StrategyPlanner] = {
    "architecture": StrategyPlanner(),
    "auto": GrowthPlanner(),
    "baseline": StrategyPlanner(),
    "evolution": EvolutionPlanner(),
    "darts": CellSearchPlanner(),
    "oneshot": OneShotPlanner(),
    "proxyless": ProxylessPlanner(),
    "random": RandomCellsPlanner(),
}
_PLUGIN_PLANNER = CellSearchPlanner()


def get_strategy_planner(name: str) -> StrategyPlanner:
    """Return the planner of the strategy `name`. A plug-in strategy is planned like `darts`."""
    return _PLANNERS.get(name, _PLUGIN_PLANNER)
