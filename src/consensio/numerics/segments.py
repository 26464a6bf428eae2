"""Sums over contiguous segments and over groups, several times faster than NumPy's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats
from consensio.numerics.jit import kernel


def sum_segments(starts: Codes, values: Floats) -> Floats:
    """Return the sum of `values[starts[i]:starts[i + 1]]` for each i, as (len(starts) - 1,)."""
    sums = np.empty(len(starts) - 1)
    _sum_segments(starts, values, sums)
    return sums


def sum_groups(group: Codes, values: Floats, n_groups: int) -> Floats:
    """Return `np.bincount(group, values, n_groups)` without copying the indices."""
    sums = np.zeros(n_groups)
    _sum_groups(group, values, sums)
    return sums


@kernel
def _sum_segments(starts: Codes, values: Floats, sums: Floats) -> None:
    """Fill `sums` (segments,) from `values` (n,), split at `starts` (segments + 1,)."""
    for segment in range(len(sums)):
        total = 0.0
        for index in range(starts[segment], starts[segment + 1]):
            total += values[index]
        sums[segment] = total


@kernel
def _sum_groups(group: Codes, values: Floats, sums: Floats) -> None:
    """Add `values` (n,) to `sums` (groups,) at the indices `group` (n,)."""
    for index in range(len(group)):
        sums[group[index]] += values[index]


def gather_values(values: NDArray[Any], indices: Codes) -> NDArray[Any]:
    """Return `values[indices]` for a numeric vector, without NumPy's 64-bit copy of the indices."""
    result, unsigned = np.empty(len(indices), values.dtype), f"u{values.itemsize}"
    # Viewing the values as unsigned integers compiles one kernel for each item size.
    _gather_into(
        np.require(values, None, ["C", "W"]).view(unsigned), indices, result.view(unsigned)
    )
    return result


@kernel
def _gather_into(values: NDArray[Any], indices: Codes, result: NDArray[Any]) -> None:
    for position in range(len(indices)):
        result[position] = values[indices[position]]
