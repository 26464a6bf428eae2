"""Kernels for models with a confusion matrix per rater.

Tables have shape (raters, label, truth), so the likelihoods of one label form a contiguous row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats
from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.method import Detail
from consensio.numerics.jit import kernel
from consensio.numerics.simd import (
    LANES,
    PREFETCH_DISTANCE,
    add_lanes,
    allocate_padded,
    compute_lane_exp,
    load_lanes,
    load_padded,
    load_sequential,
    prefetch_row,
    select_maximum,
    store_lanes,
    store_padded,
    store_sequential,
    sum_lanes,
)

# Maximum number of entries in one dense array (400 MB). A fit holds several.
MAX_TABLE_SIZE = 50_000_000
# Far below this, probabilities and their products become subnormal, which is many times slower.
MIN_LOG = -300.0
_CHUNK_SIZE = 1 << 16  # entries that stay in a core's cache between passes


Float32s = NDArray[np.float32]


class ConfusionCounts(NamedTuple):
    confusion: Floats  # (raters, label, truth)
    classes: Floats  # (targets, truth)


def can_use_dense_tables(labels: Labels) -> bool:
    rows = max(labels.n_raters * labels.n_classes, labels.n_units // 8)
    return rows * labels.n_classes <= MAX_TABLE_SIZE


def require_dense_tables(labels: Labels, method: str) -> None:
    if not can_use_dense_tables(labels):
        raise InputError(
            f"{method} stores a classes-by-classes matrix per rater, which is too large for "
            f"{labels.n_classes:,} classes, {labels.n_raters:,} raters and "
            f"{labels.n_units:,} items. Set ",
            Option("method"),
            " to 'auto', 'one-coin' or 'mace'.",
        )


def compute_counts(
    block: Block, probability: Floats | Float32s, weight: Floats | None = None
) -> ConfusionCounts:
    """Return the expected counts, given the (units, truths) posterior `probability`.

    `weight` has shape (labels,), and defaults to each label's share of its rater's vote.
    """
    n_truths = probability.shape[1]
    confusion = np.zeros((block.n_raters, block.n_classes, n_truths))
    classes = allocate_padded(block.n_targets, n_truths)
    rows = confusion.reshape(-1, n_truths)
    _accumulate_counts(
        block.starts,
        block.cell,
        block.target,
        _resolve_weight(block, weight),
        np.require(probability, requirements="C"),
        rows,
        classes,
    )
    return ConfusionCounts(confusion, classes[:, :n_truths].copy())


def compute_log_joint(
    block: Block, log_confusion: Floats, log_prior: Floats, weight: Floats | None = None
) -> Floats:
    """Return log P(class, labels) as (units, classes); `log_prior` is (targets, classes)."""
    scores = np.empty((block.n_units, block.n_classes))
    rows = np.ascontiguousarray(log_confusion).reshape(-1, block.n_classes)
    weight, log_prior = _resolve_weight(block, weight), np.ascontiguousarray(log_prior)
    _fill_scores(block.starts, block.cell, block.target, weight, rows, log_prior, scores)
    return scores


def _resolve_weight(block: Block, weight: Floats | None) -> Floats:
    """Return the weights for a kernel, to which an empty array means a weight of 1 throughout."""
    weight = block.share if weight is None else weight
    return np.empty(0) if weight is None else weight


def mask_non_gold_classes(scores: Floats, block: Block) -> Floats:
    """Set a gold unit's other classes to -inf in the (units, classes) `scores`, in place."""
    gold_scores = scores[block.gold_units, block.gold_values]
    scores[block.gold_units] = -np.inf
    scores[block.gold_units, block.gold_values] = gold_scores
    return scores


def apply_softmax(scores: Floats, out: Floats | None = None) -> float:
    """Apply softmax to each row, in place or into `out`. Return the summed log normalizers."""
    out = scores if out is None else out
    log_total, chunk_size = 0.0, max(_CHUNK_SIZE // scores.shape[1], 1)
    for start in range(0, len(scores), chunk_size):
        rows = scores[start : start + chunk_size]
        weights = np.empty(rows.shape)
        log_total += _subtract_row_maxima(rows, weights)
        log_total += _divide_by_row_totals(apply_exp(weights), out[start : start + chunk_size])
    return log_total


def apply_exp(logs: Floats) -> Floats:
    """Exponentiate a contiguous array of values below 700 in place, clipped at exp(-300)."""
    _apply_exp_kernel(logs.reshape(1, -1))
    return logs


def normalize_counts(counts: Floats) -> Floats:
    """Normalize along axis 1: the label in a confusion table, the class in a prior."""
    return np.asarray(counts / np.einsum("ij...->i...", counts)[:, None])


def build_confusion_detail(confusion: Floats) -> Detail:
    return Detail(("rater", "truth", "label"), confusion.transpose(0, 2, 1))


@kernel
def _accumulate_counts(
    starts: Codes,
    cell: Codes,
    target: Codes,
    weight: Floats,
    probability: Floats | Float32s,
    rows: Floats,
    classes: Floats,
) -> None:
    """Add each unit's `probability` to `classes[target]`, and to `rows[cell]` for each label.

    `probability` is (units, truth), `classes` is (targets, padded truth) and `rows` is (raters *
    label, truth). `weight` is (labels,), or empty for unit weights.
    """
    n_units, n_classes = probability.shape
    for unit in range(n_units):
        for k in range(0, n_classes, LANES):
            part = load_sequential(probability, unit, k)
            store_padded(classes, target[unit], k, load_padded(classes, target[unit], k) + part)
            for label in range(starts[unit], starts[unit + 1]):
                if k == 0 and label + PREFETCH_DISTANCE < len(cell):
                    prefetch_row(rows, cell[label + PREFETCH_DISTANCE])
                add_lanes(rows, cell[label], k, weight[label] * part if len(weight) else part)


@kernel
def _fill_scores(
    starts: Codes,
    cell: Codes,
    target: Codes,
    weight: Floats,
    rows: Floats,
    log_prior: Floats,
    scores: Floats,
) -> None:
    """Set `scores[unit]` to `log_prior[target]` plus the weighted `rows[cell]` of its labels.

    `scores` is (units, truth) and `log_prior` is (targets, truth). See `_accumulate_counts`.
    """
    n_units, n_classes = scores.shape
    for unit in range(n_units):
        for k in range(0, n_classes, LANES):
            score = load_lanes(log_prior, target[unit], k)
            for label in range(starts[unit], starts[unit + 1]):
                if k == 0 and label + PREFETCH_DISTANCE < len(cell):
                    prefetch_row(rows, cell[label + PREFETCH_DISTANCE])
                row = load_lanes(rows, cell[label], k)
                score += weight[label] * row if len(weight) else row
            store_sequential(scores, unit, k, score)


@kernel
def _subtract_row_maxima(scores: Floats, shifted: Floats) -> float:
    """Write `scores` minus their row maxima to `shifted`, and return the sum of the maxima."""
    n_rows, n_classes = scores.shape
    maxima_sum = 0.0
    for row in range(n_rows):
        maximum = scores[row, 0]
        for k in range(1, n_classes):
            maximum = max(maximum, scores[row, k])
        for k in range(0, n_classes, LANES):
            store_sequential(shifted, row, k, load_lanes(scores, row, k) - maximum)
        maxima_sum += maximum
    return maxima_sum


@kernel
def _apply_exp_kernel(logs: Floats) -> None:
    """Exponentiate the (1, size) array `logs` in place."""
    vectorized_count = logs.shape[1] - logs.shape[1] % LANES
    for k in range(0, vectorized_count, LANES):
        store_padded(logs, 0, k, compute_lane_exp(select_maximum(load_padded(logs, 0, k), MIN_LOG)))
    store_lanes(
        logs,
        0,
        vectorized_count,
        compute_lane_exp(select_maximum(load_lanes(logs, 0, vectorized_count), MIN_LOG)),
    )


@kernel
def _divide_by_row_totals(weights: Floats, shares: Floats) -> float:
    """Write the normalized rows of `weights` to `shares`, and return the sum of log row sums."""
    n_rows, n_classes = weights.shape
    log_total, product = 0.0, 1.0
    for row in range(n_rows):
        sums = load_lanes(weights, row, 0)
        for k in range(LANES, n_classes, LANES):
            sums += load_lanes(weights, row, k)
        row_sum = sum_lanes(sums)
        for k in range(0, n_classes, LANES):
            store_sequential(shares, row, k, load_lanes(weights, row, k) * (1 / row_sum))
        product *= row_sum
        if product > 1e200:  # Take one logarithm for many rows.
            log_total, product = log_total + math.log(product), 1.0
    return log_total + math.log(product)
