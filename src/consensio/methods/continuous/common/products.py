"""Sparse products of per-unit and per-rater arrays, evaluated only at the labels."""

from math import prod

import numpy as np

from consensio.core.arrays import Codes, Floats
from consensio.engine.block import Block
from consensio.numerics.jit import kernel
from consensio.numerics.simd import LANES, add_lanes, fill_lanes, load_lanes, store_sequential


def sum_by_unit(block: Block, weight: Floats, by_rater: Floats) -> Floats:
    """Return (units, ...) sums of `weight` (labels,) times rows of `by_rater` (raters, ...)."""
    return sum_gathered_rows(block.starts, block.rater, weight, by_rater)


def sum_by_rater(block: Block, weight: Floats, by_unit: Floats) -> Floats:
    """Return (raters, ...) sums of `weight` (labels,) times rows of `by_unit` (units, ...)."""
    unit = block.repeat_per_label(np.arange(block.n_units, dtype=np.uint32))
    return scatter_add_rows(block.rater, unit, weight, by_unit, block.n_raters)


def compute_label_dots(block: Block, by_unit: Floats, by_rater: Floats) -> Floats:
    """Return the (labels,) inner products of `by_unit[unit]` and `by_rater[rater]`."""
    dots = np.empty(len(block.rater))
    _compute_label_dots(block.starts, block.rater, _to_matrix(by_unit), _to_matrix(by_rater), dots)
    return dots


def _to_matrix(table: Floats) -> Floats:
    return np.ascontiguousarray(table).reshape(len(table), prod(table.shape[1:]))


def sum_gathered_rows(starts: Codes, source: Codes, weight: Floats, table: Floats) -> Floats:
    """Return (segments, ...) sums of `weight[i] * table[source[i]]`, split at `starts`."""
    sums = np.empty((len(starts) - 1, *table.shape[1:]))
    _sum_gathered_rows(starts, source, weight, _to_matrix(table), _to_matrix(sums))
    return sums


def scatter_add_rows(
    destination: Codes, source: Codes, weight: Floats, table: Floats, n_rows: int
) -> Floats:
    """Return (n_rows, ...) sums of `weight[i] * table[source[i]]` at row `destination[i]`."""
    sums = np.zeros((n_rows, *table.shape[1:]))
    _scatter_add_rows(destination, source, weight, _to_matrix(table), _to_matrix(sums))
    return sums


@kernel
def _sum_gathered_rows(
    starts: Codes, source: Codes, weight: Floats, table: Floats, sums: Floats
) -> None:
    """Fill `sums` (segments, d) from `table` (rows, d). `source` and `weight` are (labels,)."""
    for segment in range(len(sums)):
        for k in range(0, table.shape[1], LANES):
            total = fill_lanes(0.0)
            for label in range(starts[segment], starts[segment + 1]):
                total += weight[label] * load_lanes(table, source[label], k)
            store_sequential(sums, segment, k, total)


@kernel
def _scatter_add_rows(
    destination: Codes, source: Codes, weight: Floats, table: Floats, sums: Floats
) -> None:
    """Add rows of `table` (rows, d) to `sums` (n_rows, d). The other arrays are (labels,)."""
    for k in range(0, table.shape[1], LANES):
        for label in range(len(destination)):
            total = weight[label] * load_lanes(table, source[label], k)
            add_lanes(sums, destination[label], k, total)


@kernel
def _compute_label_dots(
    starts: Codes, rater: Codes, left: Floats, right: Floats, dots: Floats
) -> None:
    """Fill `dots` (labels,) from `left` (units, d) and `right` (raters, d)."""
    for unit in range(len(left)):
        for label in range(starts[unit], starts[unit + 1]):
            total = 0.0
            for column in range(left.shape[1]):
                total += left[unit, column] * right[rater[label], column]
            dots[label] = total
