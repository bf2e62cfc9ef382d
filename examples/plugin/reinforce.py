"""A strategy: try two sampled networks on one batch, and move α towards the better."""

import torch

from nas_core.search.supernet import SupernetSearch
from nas_core.training.trial import Trial


class Reinforce(SupernetSearch):
    """A policy-gradient search that compares pairs of sampled networks."""

    @torch.no_grad()
    def learn(self, trial: Trial, progress: float) -> None:
        """Raise α for the paths of the network with the lower loss, and lower the other's."""
        batch = self.judging_example(trial)
        rate = 3 * self.settings.alpha.learning_rate
        mixings = self.paths(progress), self.paths(progress)
        better, worse = sorted(mixings, key=lambda mixing: self.loss(trial, batch, mixing).item())
        for group, alpha in self.alpha.items():
            alpha[better[group][0].choice] += rate
            alpha[worse[group][0].choice] -= rate
        self.architecture_steps += 1
