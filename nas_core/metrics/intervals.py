"""95% confidence intervals."""

import math

import numpy as np
from numpy.typing import ArrayLike

BOOTSTRAP_SAMPLE_COUNT = 400
Z_95 = 1.959964
"""The 97.5th percentile of the standard normal distribution."""


def compute_percentile_interval(bootstrap_values: ArrayLike) -> tuple[float, float]:
    """Return the interval that contains the central 95% of `bootstrap_values`."""
    low, high = np.percentile(np.asarray(bootstrap_values), [2.5, 97.5]).tolist()
    return low, high


def compute_wilson_interval(proportion: float, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a binomial proportion."""
    centre = proportion + Z_95**2 / (2 * trial_count)
    variance = proportion * (1 - proportion) / trial_count + Z_95**2 / (4 * trial_count**2)
    half_width = Z_95 * math.sqrt(variance)
    denominator = 1 + Z_95**2 / trial_count
    low = (centre - half_width) / denominator
    high = (centre + half_width) / denominator
    return max(0.0, low), min(1.0, high)
