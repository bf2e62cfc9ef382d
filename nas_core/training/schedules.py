"""Learning-rate schedules."""

import math

from nas_core.schema.plan import Recipe


def compute_rate_factor(recipe: Recipe, progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, from 0 to 1."""
    start, end = recipe.schedule_interval
    progress = start + (end - start) * progress
    warmup_factor = min(1.0, progress / recipe.warmup) if recipe.warmup else 1.0
    if not recipe.cycles:
        return min(warmup_factor, (1 - progress) / (1 - recipe.warmup))
    position = progress * sum(recipe.cycles)
    for length in recipe.cycles:
        if position < length:
            cosine_factor = (1 + math.cos(math.pi * position / length)) / 2
            return warmup_factor * (
                recipe.min_rate_fraction + (1 - recipe.min_rate_fraction) * cosine_factor
            )
        position -= length
    return recipe.min_rate_fraction
