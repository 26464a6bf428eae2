"""Sampling without replacement, with known inclusion probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Floats, Integers

UNIFORM_SHARE = 0.3  # bounds the inverse probability weights
_CERTAINTY_THRESHOLD = 1 - 1e-9


def draw_sample(
    scores: Floats, sort_keys: Sequence[NDArray[Any]], budget: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Return `min(budget, n)` distinct indices in random order, and their inclusion probabilities.

    Args:
        scores: The (n,) non-negative uncertainties, such as `sqrt(c * (1 - c))` for confidence c.
        sort_keys: The (n,) arrays that order the strata, primary key first: label, confidence.
        budget: The sample size.
        rng: The source of randomness, which also breaks ties in `sort_keys`.
    """
    probabilities = compute_inclusion_probabilities(scores, budget)
    order = rng.permutation(len(scores))
    keys = pl.DataFrame({str(index): key[order] for index, key in enumerate(sort_keys)})
    order = order[
        keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series().to_numpy()
    ]
    indices = rng.permutation(order[draw_ordered_pivotal(probabilities[order], rng)])
    return indices, probabilities[indices]


def compute_inclusion_probabilities(scores: Floats, budget: int) -> Floats:
    """Mix `scores` with a uniform distribution, and scale the sum to `budget` with a cap of 1."""
    probabilities = np.ones(len(scores))
    if budget >= len(scores):
        return probabilities
    weights = UNIFORM_SHARE + (1 - UNIFORM_SHARE) * scores / (scores.mean() or 1)
    uncapped = np.arange(len(scores))
    while True:
        scaled = weights * ((budget - len(scores) + len(uncapped)) / weights.sum())
        if not (is_capped := scaled >= _CERTAINTY_THRESHOLD).any():
            probabilities[uncapped] = scaled
            return probabilities
        uncapped, weights = uncapped[~is_capped], weights[~is_capped]


def draw_ordered_pivotal(probabilities: Floats, rng: np.random.Generator) -> Integers:
    """Return the indices of an ordered pivotal sample (Deville and Tillé 1998; Chauvet 2012).

    `probabilities` sum to an integer. Each unit interval of their cumulative sum is a stratum. A
    candidate drawn inside it competes with the element on its upper boundary. One is selected, and
    the other enters the next stratum with the boundary element's remaining probability.
    """
    is_certain = probabilities >= _CERTAINTY_THRESHOLD
    indices = np.flatnonzero(~is_certain)
    edges = np.append(0, np.cumsum(probabilities[indices]))
    size = round(edges[-1])
    edges[-1] = size
    lower = np.arange(size)
    boundaries = np.searchsorted(edges, lower + 1) - 1
    inner_mass, excess_mass = edges[boundaries] - lower, edges[boundaries + 1] - lower - 1
    candidates = np.searchsorted(edges, lower + rng.random(size) * inner_mass, "right") - 1
    boundary_wins = rng.random(size) * (1 - excess_mass) < 1 - inner_mass
    selected, carried, previous_boundary = [], -1, -1
    for candidate, boundary, wins in zip(candidates, boundaries, boundary_wins, strict=True):
        rival = carried if candidate == previous_boundary else candidate
        selected.append(boundary if wins else rival)
        carried, previous_boundary = rival if wins else boundary, boundary
    return np.append(np.flatnonzero(is_certain), indices[selected])
