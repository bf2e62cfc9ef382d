"""Chooses training hyperparameters for a workload."""

import math

from nas_core.networks.operations import Image
from nas_core.planning.context import PlanningContext, Workload
from nas_core.schema.plan import Recipe

_EPOCHS_BY_AUGMENTATION = {"light": 0, "strong": math.inf}
"""The `augmentation` option selects the augmentation of a run with this many epochs."""


def make_recipe(context: PlanningContext, image: Image, workload: Workload) -> Recipe:
    """Return the recipe for training from scratch.

    Regularization slows learning down, so it is added only as images repeat more often.
    """
    options = context.options
    default_rate = min(0.15, max(0.01, 4.5 / math.sqrt(workload.step_count)))
    recipe = Recipe(
        optimizer="muon",
        learning_rate=options.learning_rate or default_rate,
        weight_decay=0.01,
        warmup=0.05,
        label_smoothing=context.task_rules.label_smoothing,
    )
    if options.augmentation == "none":
        return recipe
    epochs = _EPOCHS_BY_AUGMENTATION.get(options.augmentation or "", workload.epochs)
    return context.task_rules.add_augmentation(recipe, image, epochs)


def describe_augmentation(recipe: Recipe) -> str:
    """Return a sentence for the plan's `reasons`."""
    names = ("shift", "zoom", "lighting", "cutout", "mixup")
    enabled = [name for name in names if getattr(recipe, name)]
    return f"Augmentation, chosen by the epoch count: {', '.join(enabled) or 'none'}."
