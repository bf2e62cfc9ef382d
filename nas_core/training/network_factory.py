"""Builds initialized networks on the job's device."""

from nas_core.networks.blueprint import Blueprint
from nas_core.nn.network import Network, Weights
from nas_core.nn.pretrained import load_pretrained
from nas_core.schema.weights import PretrainedWeights
from nas_core.training.environment import Environment


class NetworkFactory:
    """Every method draws from torch's global generator, so all ranks must make the same calls."""

    def __init__(self, environment: Environment, pretrained: PretrainedWeights | None) -> None:
        self._environment = environment
        self._pretrained = pretrained

    def build_initial_network(self) -> Network:
        """Return the plan's initial network, with the model source's weights if it has any."""
        network = self.build_untrained_network(self._environment.plan.initial_blueprint)
        if self._pretrained:
            load_pretrained(network, self._pretrained)
        return network

    def build_untrained_network(self, blueprint: Blueprint) -> Network:
        """Return a network with random weights, and input layers fitted to the training images."""
        network = Network(blueprint).to(self._environment.device)
        network.fit_input_layers(self._environment.load_sample_inputs(blueprint))
        return network

    def build_from_weights(self, blueprint: Blueprint, weights: Weights) -> Network:
        """Return a network with a copy of `weights`."""
        return Network(blueprint, weights).to(self._environment.device)
