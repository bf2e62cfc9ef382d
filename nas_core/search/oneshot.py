"""One-Shot (Bender et al., 2018): train with path dropout, then rank the genotypes."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from torch import Tensor

from nas_core.core.serialization import from_json, to_json
from nas_core.networks.cells import Genotype, format_edge_group
from nas_core.networks.genotypes import count_skips, sample_genotype, sample_node_edges
from nas_core.networks.primitives import NONE_PRIMITIVE
from nas_core.nn.mixing import Mixing, Path
from nas_core.search.strategy import SearchContext
from nas_core.search.supernet import SupernetSearch
from nas_core.training.objective import TrainingBatch
from nas_core.training.trial import Trial

FINAL_EDGE_DROP_PROBABILITY = 0.05
"""The probability, at the end of training, that all paths of an edge are dropped at once."""
TRAINING_FRACTION = 0.75
RANKING_BATCH_COUNT = 4
TOP_GENOTYPE_COUNT = 10
RANDOM_GENOTYPE_COUNT = 20
MAX_GENOTYPE_DRAWS = 20
CELL_INPUT_COUNT = 2


@dataclass(frozen=True)
class _ScoredGenotype:
    loss: float
    genotype: Genotype


class OneShot(SupernetSearch):
    """Trains the supernet first, and then evaluates one genotype per step."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(context)
        self._top_genotypes: list[_ScoredGenotype] = []
        """Lowest loss first."""
        self._ranking_batches: list[list[Tensor]] = []
        """Every rank's inputs and targets, so that the leader's checkpoint holds them all."""

    def step(self, trial: Trial, progress: float) -> Tensor:
        self.emit_cells_if_due(progress)
        if progress >= TRAINING_FRACTION:
            return self._evaluate_next_genotype(trial)
        progress /= TRAINING_FRACTION
        return self.context.trainer.run_train_step(trial, progress, self.paths(progress))

    def paths(self, progress: float) -> Mixing:
        mixing: dict[str, list[Path]] = {}
        for kind in self.settings.supernet.kinds:
            for node in range(CELL_INPUT_COUNT, CELL_INPUT_COUNT + self.settings.space.nodes):
                groups = [format_edge_group(kind, node, source) for source in range(node)]
                while not any(mixing.get(group) for group in groups):  # A node needs an input.
                    mixing.update({group: self._sample_paths(group, progress) for group in groups})
        return mixing

    def derive_genotype(self) -> Genotype:
        return self._top_genotypes[0].genotype if self._top_genotypes else self._sample_genotype()

    def get_preferences(self) -> dict[str, list[float]]:
        """Return each operation's frequency among the top genotypes, since α is not learned."""
        counts = {group: [1e-9] * len(names) for group, names in self.choices.items()}
        for scored in self._top_genotypes:
            for group, choice in self._iterate_choices(scored.genotype):
                counts[group][choice] += 1
        return {group: [count / sum(row) for count in row] for group, row in counts.items()}

    def state_dict(self) -> dict[str, Any]:
        top_genotypes = [to_json(scored) for scored in self._top_genotypes]
        return super().state_dict() | {"best": top_genotypes, "images": self._ranking_batches}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._top_genotypes = from_json(list[_ScoredGenotype], state["best"], "best")
        self._ranking_batches = state["images"]

    def _sample_paths(self, group: str, progress: float) -> list[Path]:
        indices = [
            index for index, name in enumerate(self.choices[group]) if name != NONE_PRIMITIVE
        ]
        drop_probability = progress * FINAL_EDGE_DROP_PROBABILITY ** (1 / len(indices))
        drop_mask = (torch.rand(len(indices)) < drop_probability).tolist()
        pairs = zip(indices, drop_mask, strict=True)
        return [Path(index) for index, is_dropped in pairs if not is_dropped]

    @torch.no_grad()
    def _evaluate_next_genotype(self, trial: Trial) -> Tensor:
        """All use the same images. The network stays in training mode, for batch statistics."""
        if not self._ranking_batches:
            batches = [self.judging_example(trial) for _ in range(RANKING_BATCH_COUNT)]
            concatenated = [torch.cat(tensors) for tensors in zip(*batches, strict=True)]
            self._ranking_batches = self.process_group.all_gather_object(concatenated)
        local_tensors = self._ranking_batches[self.process_group.rank]
        inputs, targets = (tensor.to(self.device) for tensor in local_tensors)
        batch = TrainingBatch(inputs.contiguous(memory_format=torch.channels_last), targets)
        genotype = self._sample_genotype()
        mixing: dict[str, list[Path]] = {group: [] for group in self.choices}
        mixing |= {group: [Path(choice)] for group, choice in self._iterate_choices(genotype)}
        [loss] = self.process_group.all_reduce_mean([self.loss(trial, batch, mixing)])
        if loss.isfinite() and all(genotype != scored.genotype for scored in self._top_genotypes):
            self._top_genotypes.append(_ScoredGenotype(loss.item(), genotype))
            self._top_genotypes.sort(key=lambda scored: scored.loss)
            del self._top_genotypes[TOP_GENOTYPE_COUNT:]
        self.architecture_steps += 1
        return loss

    def _iterate_choices(self, genotype: Genotype) -> Iterator[tuple[str, int]]:
        """Yield the group and the operation index of each edge in `genotype`."""
        for kind, cell in genotype.items():
            for node, edges in enumerate(cell, CELL_INPUT_COUNT):
                for edge in edges:
                    group = format_edge_group(kind, node, edge.source)
                    yield group, self.choices[group].index(edge.operation)

    def _sample_genotype(self) -> Genotype:
        """Sample uniformly at first, and later resample one node of the best genotype."""
        settings = self.settings
        rng = Random(f"{self.context.plan.seed} {self.architecture_steps}")
        for _ in range(MAX_GENOTYPE_DRAWS):
            genotype = sample_genotype(settings.space, settings.supernet.kinds, rng)
            if self._top_genotypes and self.architecture_steps >= RANDOM_GENOTYPE_COUNT:
                best = self._top_genotypes[0].genotype
                kind = rng.choice(list(genotype))
                index = rng.randrange(settings.space.nodes)
                cell = list(best[kind])
                cell[index] = sample_node_edges(settings.space, kind, CELL_INPUT_COUNT + index, rng)
                genotype = best | {kind: tuple(cell)}
            skip_count = max(map(count_skips, genotype.values()))
            if settings.max_skip_connections is None or skip_count <= settings.max_skip_connections:
                break
        return genotype
