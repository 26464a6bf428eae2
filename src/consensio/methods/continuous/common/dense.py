"""Cai et al., equation 3a: generalized least squares for any covariance of an item's labels.

The cost is cubic in the labels per item. Items of equal shape are solved as a batch.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.engine.block import Block
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common.scaling import compute_unit_means
from consensio.methods.continuous.common.stacking import (
    Stacking,
    compute_residuals,
    fill_gold,
    get_item_label_starts,
)
from consensio.numerics.small_matrices import compute_row_dots, invert_matrices, multiply_vectors

# Cost is the multiplication count of one pass. The base limit takes about one second.
_BASE_COST_LIMIT = 5e8
_MAX_COST_PER_LABEL = 500
_COST_PER_PAIR = 40
_BATCH_PAIR_COUNT = 1 << 18

# Maps (items, labels) source indices to (items, labels, labels) covariances.
CovarianceFunction = Callable[[Integers], Floats]


class Batch(NamedTuple):
    """The solution for items with equal label and unit counts."""

    units: Integers  # (items, units)
    source: Integers  # (items, labels)
    design: Floats  # (items, labels, units) 1 at each label's unit, unless it is gold
    covariance: Floats  # (items, labels, labels)
    precision: Floats  # its inverse
    truths: Floats  # (items, units)
    truth_covariance: Floats  # (items, units, units)
    errors: Floats  # (items, labels)
    whitened: Floats  # precision times errors
    log_likelihood: float


def estimate_cost(block: Block) -> tuple[float, int]:
    """Return the cost of one pass over a stacked block, and its label count."""
    sizes = np.diff(get_item_label_starts(block)).astype(float)
    return float(np.sum(sizes**2 * (sizes + _COST_PER_PAIR))), len(block.value)


def check_cost(method_name: str, cost: float, n_labels: int) -> None:
    if cost > (limit := max(_BASE_COST_LIMIT, _MAX_COST_PER_LABEL * n_labels)):
        raise InputError(
            f"Too many labels per item for {method_name}, whose cost is cubic in that count "
            f"({cost:.1e} multiplications per pass, limit {limit:.1e}). Use ",
            Option("method", "latent-vb"),
            ", whose cost is linear.",
        )


def predict_block(
    method_name: str, block: Block, stacking: Stacking, compute_covariances: CovarianceFunction
) -> ContinuousPosterior:
    """Return the posterior of an unstacked `block`. `method_name` is for error messages."""
    stacked = stacking.stack_block(block)
    check_cost(method_name, *estimate_cost(stacked))
    mean, variance = np.empty((2, block.n_units))
    for batch in solve_batches(stacked, compute_covariances):
        mean[batch.units] = batch.truths
        variance[batch.units] = np.einsum("nkk->nk", batch.truth_covariance)
    variance[block.gold_units] = 0
    return stacking.scaling.to_posterior(block, mean, variance)


def solve_batches(block: Block, compute_covariances: CovarianceFunction) -> Iterator[Batch]:
    """Yield the solutions for the items of a stacked `block`."""
    initial = fill_gold(block, compute_unit_means(block))
    offsets = compute_residuals(block, initial)
    unit = block.repeat_per_label(np.arange(block.n_units))
    is_free = np.ones(block.n_units)
    is_free[block.gold_units] = 0
    for labels, units in _iter_batches(block):
        source = block.rater[labels].astype(np.int64)
        covariance = compute_covariances(source)
        precision, log_determinant = invert_matrices(covariance)
        design = (unit[labels][:, :, None] == units[:, None, :]) * is_free[units][:, None, :]
        weights = design.mT @ precision
        gold_diagonal = (1 - is_free[units])[:, :, None] * np.eye(units.shape[1])
        truth_covariance = invert_matrices(weights @ design + gold_diagonal)[0]
        shift = multiply_vectors(truth_covariance, multiply_vectors(weights, offsets[labels]))
        errors = offsets[labels] - multiply_vectors(design, shift)
        whitened = multiply_vectors(precision, errors)
        distance = compute_row_dots(errors, whitened).sum()
        deviance = distance + log_determinant + errors.size * np.log(2 * np.pi)
        truths = initial[units] + shift
        yield Batch(
            units,
            source,
            design,
            covariance,
            precision,
            truths,
            truth_covariance,
            errors,
            whitened,
            -deviance / 2,
        )


def _iter_batches(block: Block) -> Iterator[tuple[Integers, Integers]]:
    """Yield the (items, labels) label indices and (items, units) unit indices of each batch."""
    starts = get_item_label_starts(block).astype(np.int64)
    unit_starts = block.item_starts.astype(np.int64)
    shape = np.diff(starts) * (block.n_targets + 1) + np.diff(unit_starts)
    order = np.argsort(shape, kind="stable")
    for same_shape in np.split(order, np.flatnonzero(np.diff(shape[order])) + 1):
        n_labels, n_units = divmod(int(shape[same_shape[0]]), block.n_targets + 1)
        batch_size = max(_BATCH_PAIR_COUNT // n_labels**2, 1)
        for first in range(0, len(same_shape), batch_size):
            items = same_shape[first : first + batch_size, None]
            yield starts[items] + np.arange(n_labels), unit_starts[items] + np.arange(n_units)
