"""Sums of Krippendorff's ratio distance, ((x - y) / (x + y))², in linear time.

The distance equals tanh²((log x - log y) / 2), a smooth function of the difference of logarithms.
Many distinct values can therefore be replaced by weights on a uniform grid of logarithms.
"""

import math

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.numerics.jit import kernel

MAX_EXACT_VALUE_COUNT = 128
_MAX_DIRECT_SIZE = 32
_MIN_FLOAT = math.ulp(0.0)
_HASH_BITS = 10
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MIN_STEP_COUNT, _MIN_STEPS_PER_LOG_UNIT = 32.0, 16.0
_MAX_STEP_COUNT = 1 << 16  # sqrt(2**32) labels; the range of float64 needs only 23,300 steps


def sum_ratio_distances(starts: Codes, values: Floats) -> Floats:
    """Return each non-negative value's summed distance to the values of its segment.

    The sums are exact for a segment with at most `MAX_EXACT_VALUE_COUNT` distinct values.
    """
    sums, slot_index = np.zeros(len(values)), np.empty(1 << _HASH_BITS, np.int64)
    distinct = np.empty((3, MAX_EXACT_VALUE_COUNT))
    is_exact = np.ones(len(starts) - 1, bool)
    _sum_exactly(starts, values, values.view(np.uint64), slot_index, distinct, sums, is_exact)
    if not is_exact.all():
        with np.errstate(divide="ignore"):
            logs = np.log(values)
        grid = np.empty((3, 2 * (_MAX_STEP_COUNT + 5)))
        _sum_approximately(starts, values, logs, is_exact, grid[0], grid[1], grid[2], sums)
    return sums


@kernel
def _compute_distance(first: float, second: float) -> float:
    return ((first - second) / max(first + second, _MIN_FLOAT)) ** 2


@kernel
def _sum_exactly(
    starts: Codes,
    values: Floats,
    bits: NDArray[np.uint64],
    slot_index: Integers,
    distinct: Floats,
    sums: Floats,
    is_exact: Mask,
) -> None:
    """Fill `sums` (n,), and clear `is_exact` (segments,) where `distinct` overflows.

    `slot_index` is scratch space for a hash table of the `bits` of the values, and `distinct` for
    the value, count and sum of each distinct value.
    """
    for segment in range(len(is_exact)):
        start, stop = np.int64(starts[segment]), np.int64(starts[segment + 1])
        if stop - start <= _MAX_DIRECT_SIZE:
            for first in range(starts[segment], starts[segment + 1]):
                value, total = values[first], 0.0
                for second in range(starts[segment], first):
                    distance = _compute_distance(value, values[second])
                    total += distance
                    sums[second] += distance
                sums[first] = total
            continue
        slot_index.fill(-1)
        count = 0
        for label in range(start, stop):
            slot = np.int64((bits[label] * _HASH_MULTIPLIER) >> np.uint64(64 - _HASH_BITS))
            while slot_index[slot] >= 0 and distinct[0, slot_index[slot]] != values[label]:
                slot = (slot + 1) % (1 << _HASH_BITS)
            if slot_index[slot] < 0:
                if count == MAX_EXACT_VALUE_COUNT:
                    is_exact[segment] = False
                    break
                distinct[0, count], distinct[1, count], distinct[2, count] = values[label], 0, 0
                slot_index[slot] = count
                count += 1
            distinct[1, slot_index[slot]] += 1
            sums[label] = slot_index[slot]  # holds the index into `distinct` until the last loop
        if is_exact[segment]:
            for first in range(count):
                for second in range(first):
                    distance = _compute_distance(distinct[0, first], distinct[0, second])
                    distinct[2, first] += distinct[1, second] * distance
                    distinct[2, second] += distinct[1, first] * distance
            for label in range(start, stop):
                sums[label] = distinct[2, int(sums[label])]


@kernel
def _compute_cubic_weights(offset: float) -> tuple[float, float, float, float]:
    """Return the Lagrange weights of the nodes -1, 0, 1 and 2 at `offset`."""
    inner, outer = offset * (offset - 1) * (1 / 6), (offset + 1) * (offset - 2) * 0.5
    return inner * (2 - offset), outer * (offset - 1), -outer * offset, inner * (offset + 1)


@kernel
def _sum_approximately(
    starts: Codes,
    values: Floats,
    position: Floats,
    is_exact: Mask,
    weights: Floats,
    distances: Floats,
    node_sums: Floats,
    sums: Floats,
) -> None:
    """Fill `sums` (n,) where `is_exact` (segments,) is false, by cubic interpolation.

    `position` (n,) holds the logarithms of `values` on entry, and is overwritten. `weights`,
    `distances` and `node_sums` are scratch space for the grid.
    """
    for segment in range(len(is_exact)):
        if is_exact[segment]:
            continue
        start, stop = starts[segment], starts[segment + 1]
        low, high, zero_count = math.inf, 0.0, 0
        for label in range(start, stop):
            if values[label] > 0:
                low, high = min(low, values[label]), max(high, values[label])
            else:
                zero_count += 1
        origin = math.log(low)
        span = math.log(high) - origin
        if high < 2 * low:  # `log1p` keeps the precision of close values.
            origin, span = 0.0, math.log1p((high - low) / low)
            for label in range(start, stop):
                position[label] = math.log1p((values[label] - low) / low)
        # With sqrt(n) steps, the convolution takes time proportional to n.
        step_count = max(span * _MIN_STEPS_PER_LOG_UNIT, math.sqrt(stop - start))
        step_count = max(step_count, _MIN_STEP_COUNT)
        node_count, scale = int(step_count) + 5, step_count / span
        for node in range(node_count):
            weights[node], node_sums[node] = 0, 0
            distance = math.tanh(node / (2 * scale)) ** 2
            distances[node_count + node], distances[node_count - node] = distance, distance
        for label in range(start, stop):
            if values[label] > 0:
                position[label] = max(position[label] - origin, 0.0) * scale
                node = int(position[label])
                shares = _compute_cubic_weights(position[label] - node)
                for index in range(4):
                    weights[node + index] += shares[index]
        for source in range(node_count):
            weight, shifted = weights[source], distances[node_count - source :]
            if weight != 0:
                for node in range(node_count):
                    node_sums[node] += weight * shifted[node]
        for label in range(start, stop):  # 0 is at distance 1 from every positive value.
            if values[label] > 0:
                node, total = int(position[label]), float(zero_count)
                shares = _compute_cubic_weights(position[label] - node)
                for index in range(4):
                    total += node_sums[node + index] * shares[index]
                sums[label] = total
            else:
                sums[label] = np.int64(stop - start) - zero_count
