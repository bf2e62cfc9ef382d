"""The size and latency limits on a model, and the only implementation of their checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nas_core.core.errors import InputError
from nas_core.networks.blueprint import Blueprint

LatencyFunction = Callable[[Blueprint], float]
"""Returns the latency of a network's exported model on this machine, in milliseconds."""

SELECTION_LATENCY_FRACTION = 0.9
"""Latency varies between measurements and with the trained weights, so a network is selected only
if it is within this fraction of the limit."""


@dataclass(frozen=True)
class Constraints:
    """The limits `max_params` and `max_latency_ms`. None means unlimited."""

    max_params: float | None = None
    max_latency_ms: float | None = None
    """On the target device."""
    latency_scale: float = 1.0
    """The target device's latency divided by this machine's."""
    measure_latency_ms: LatencyFunction | None = None
    """Without it, only a network's parameter count is checked."""
    latency_fraction: float = SELECTION_LATENCY_FRACTION
    """The fraction of `max_latency_ms` that a model may use."""

    def allows(self, network: Blueprint) -> bool:
        """Return whether `network` is within both limits."""
        return self._describe_violation(network, "the network") is None

    def require(self, network: Blueprint, description: str) -> None:
        """Raise an `InputError` that calls `network` by `description` if it exceeds a limit."""
        if violation := self._describe_violation(network, description):
            raise InputError(violation)

    def allows_latency(self, milliseconds: float) -> bool:
        """Return whether a latency that was measured on this machine is within the limit."""
        if self.max_latency_ms is None:
            return True
        return self.latency_scale * milliseconds <= self.latency_fraction * self.max_latency_ms

    def scale(self, fraction: float) -> "Constraints":
        """Return a copy with both limits multiplied by `fraction`."""
        return replace(
            self,
            max_params=self.max_params and fraction * self.max_params,
            max_latency_ms=self.max_latency_ms and fraction * self.max_latency_ms,
        )

    def without_margin(self) -> "Constraints":
        """Return the exact limits, for a network that is already trained."""
        return replace(self, latency_fraction=1.0)

    def _describe_violation(self, network: Blueprint, description: str) -> str | None:
        if self.max_params is not None and network.parameters > self.max_params:
            return (
                f"max_params is {self.max_params:,}, but {description} has "
                f"{network.parameters:,} parameters. Raise the limit to at least that."
            )
        if self.max_latency_ms is None or self.measure_latency_ms is None:
            return None
        local_ms = self.measure_latency_ms(network)
        if self.allows_latency(local_ms):
            return None
        target_ms = self.latency_scale * local_ms
        suggested_ms = target_ms / self.latency_fraction**2
        return (
            f"max_latency_ms is {self.max_latency_ms:g}, but {description} takes "
            f"{target_ms:.3g} ms, resizing included. "
            f"Raise the limit to at least {suggested_ms:.3g}."
        )
