"""An auxiliary classifier that gives a deep network's early cells a gradient. Not exported."""

from dataclasses import dataclass

from torch import Tensor, nn

from nas_core.networks.cells import AUXILIARY_GROUP
from nas_core.nn.network import Network
from nas_core.training.objective import Objective, TrainingBatch


class AuxiliaryHead(nn.Module):
    """The auxiliary head of DARTS, which reads a node's output through a forward hook."""

    def __init__(self, network: Network, node_id: str) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(2),
            nn.Conv2d(network.blueprint.shapes[node_id].channels, 128, 1, bias=False),
            nn.BatchNorm2d(128),
            nn.ReLU(),
            nn.Conv2d(128, 768, 2, bias=False),
            nn.BatchNorm2d(768),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(768, network.blueprint.classes),
        )
        self._features: list[Tensor] = []
        network.layers_by_id[node_id].register_forward_hook(self._store_features)

    def _store_features(self, layer: nn.Module, inputs: object, output: Tensor) -> None:
        if layer.training:
            self._features = [output]

    def forward(self) -> Tensor:
        """Return the logits for the batch of the network's latest forward pass."""
        logits: Tensor = self.layers(self._features.pop().float())
        return logits


@dataclass(frozen=True)
class AuxiliaryLoss:
    """The `LossTerm` of an auxiliary head."""

    head: AuxiliaryHead
    weight: float

    def __call__(self, objective: Objective, batch: TrainingBatch, logits: Tensor) -> Tensor:
        return self.weight * objective.apply_criterion(self.head(), batch.targets)


def build_auxiliary_head(network: Network) -> AuxiliaryHead | None:
    """Return a head on the node that the blueprint marks for one, or None if it marks none."""
    node_ids = [node.id for node in network.blueprint.nodes if node.group == AUXILIARY_GROUP]
    if not node_ids:
        return None
    return AuxiliaryHead(network, node_ids[0]).to(next(network.parameters()).device)
