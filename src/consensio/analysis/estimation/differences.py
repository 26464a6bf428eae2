"""Differences between cells, with intervals that also cover the sampling of the items."""

import numpy as np

from consensio.analysis.estimation.inference import (
    Means,
    Outcome,
    Sample,
    compute_quantile,
    divide_or_zero,
)
from consensio.core.arrays import Floats, Integers


def compute_differences(
    sample: Sample,
    outcome: Outcome,
    means: Means,
    baseline: Integers,
    pair: Integers | None,
    level: float,
) -> tuple[Floats, Floats, Floats]:
    """Return each cell's difference from the cell `baseline` (cells,), and its two bounds.

    The margins add in squares (Newcombe 1998). `pair` (units,) has the codes of shared clusters.
    """
    difference = means.estimate - means.estimate[baseline]
    squares = means.margins**2 + means.item_margins**2
    squares = squares + squares[::-1, baseline]
    if pair is not None:
        independent, paired = _compute_variances(sample, outcome, means, baseline, pair)
        size = np.where(means.margins.any(axis=0), sample.size, sample.unit_count)
        size = np.minimum(size, size[baseline])
        normal = compute_quantile(level, np.array(np.inf)) ** 2
        # A sample without a discordant pair still has the margin of a zero count.
        minimum = np.isfinite(outcome.bounds[0]) * normal / (size + normal)
        floor = np.maximum(compute_quantile(level, size - 1) ** 2 * paired, minimum**2)
        squares = np.maximum(squares + normal * (paired - independent), floor)
    below, above = np.sqrt(squares)
    limit = outcome.bounds[1] - outcome.bounds[0]
    return difference, np.maximum(difference - below, -limit), np.minimum(difference + above, limit)


def _compute_variances(
    sample: Sample, outcome: Outcome, means: Means, baseline: Integers, pair: Integers
) -> tuple[Floats, Floats]:
    """Return the linearized variances of the differences: without and with clustering by `pair`."""
    cell, pair_count = sample.cell, int(pair.max()) + 1
    keys, cluster = np.unique(cell * pair_count + pair, return_inverse=True)
    cluster_cell = keys // pair_count
    partner_keys = baseline[cluster_cell] * pair_count + keys % pair_count
    partner = np.minimum(np.searchsorted(keys, partner_keys), len(keys) - 1)
    has_partner = keys[partner] == partner_keys
    residual_weight = sample.is_gold + sample.share * sample.unknown_count[cell, 0]
    independent, paired = np.zeros((2, *means.estimate.shape))
    for column in range(outcome.column_count):
        is_selected = outcome.column == column
        prediction, truth = (
            np.bincount(outcome.unit[is_selected], values[is_selected], len(cell))
            for values in (outcome.prediction, outcome.truth)
        )
        fitted = means.intercept[cell, column] + means.slope[cell, column] * prediction
        influence = fitted + residual_weight * (truth - fitted) - means.estimate[cell, column]
        if outcome.known_value is not None:
            influence += sample.is_gold * (outcome.known_value - truth)
        influence = divide_or_zero(influence, sample.unit_count[cell, 0])
        totals = np.bincount(cluster, influence)
        own = np.bincount(cluster_cell, totals**2, sample.cell_count)
        shared = np.bincount(cluster_cell, totals * totals[partner] * has_partner, len(own))
        plain = sample.sum_cells(influence**2)[:, 0]
        independent[:, column] = plain + plain[baseline]
        paired[:, column] = np.maximum(own + own[baseline] - 2 * shared, 0)
    return independent, paired
