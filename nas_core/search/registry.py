"""The registry of search strategies."""

from nas_core.core import plugins
from nas_core.search.darts import Darts
from nas_core.search.evolution import Evolution
from nas_core.search.growth import Growth
from nas_core.search.oneshot import OneShot
from nas_core.search.proxyless import Proxyless
from nas_core.search.random_cells import RandomCells
from nas_core.search.strategy import Strategy

_BUILT_IN: dict[str, type[Strategy]] = {
    "architecture": Strategy,
    "auto": Growth,
    "baseline": Strategy,
    "evolution": Evolution,
    "darts": Darts,
    "oneshot": OneShot,
    "proxyless": Proxyless,
    "random": RandomCells,
}


def get_strategy_class(name: str) -> type[Strategy]:
    """Return the class of a built-in or plug-in strategy."""
    return _BUILT_IN.get(name) or plugins.find_entry_points("strategies")[name].load()
