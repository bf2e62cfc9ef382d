"""`random`: the baseline for cell searches."""

from random import Random

from nas_core.networks.cells import Genotype
from nas_core.networks.genotypes import sample_genotype
from nas_core.search.supernet import SupernetSearch


class RandomCells(SupernetSearch):
    """Samples a genotype without training a supernet."""

    def propose(self, spent: float) -> None:
        return None

    def derive_genotype(self) -> Genotype:
        rng = Random(f"cells {self.context.plan.seed}")
        return sample_genotype(self.settings.space, self.settings.supernet.kinds, rng)
