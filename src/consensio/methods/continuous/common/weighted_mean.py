"""The posterior of a unit whose labels have independent normal noise."""

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block


def compute_weighted_posterior(
    block: Block, noise: Floats, signal: Floats
) -> tuple[Floats, Floats]:
    """Return (units,) means and variances, given `noise` (raters,) and `signal` (targets,)."""
    precision = (1 / noise).take(block.rater)
    variance = 1 / ((1 / signal).take(block.target) + block.sum_by_unit(precision))
    mean = variance * block.sum_by_unit(precision * block.value)
    mean[block.gold_units], variance[block.gold_units] = block.gold_values, 0
    return mean, variance


def create_flat_prior(n_targets: int) -> Floats:
    """Return the prior variances that make a posterior mean the maximum-likelihood estimate."""
    return np.full(n_targets, np.inf)
