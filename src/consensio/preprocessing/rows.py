"""Encoded rows and their canonical order."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats, Mask
from consensio.numerics.jit import kernel
from consensio.numerics.segments import gather_values


class Rows(NamedTuple):
    """Parallel arrays of shape (rows,)."""

    item: Codes
    target: Codes
    rater: Codes
    value: NDArray[Any]  # class codes or numbers
    share: Floats | None = None  # of the rater's vote; None if no vote is split over classes

    def select_rows(self, indices: NDArray[Any] | slice) -> Self:
        return type(self)(*(None if column is None else column[indices] for column in self))  # type: ignore[arg-type]

    def sort_by_keys(self) -> tuple[Self, Codes]:
        """Return the rows sorted by item, target and rater, and their original indices."""
        order = compute_sort_order([self.item, self.target, self.rater])

        def permute_column(column: NDArray[Any]) -> NDArray[Any]:
            return gather_values(column, order) if column.any() else column

        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            return type(self)(*pool.map(permute_column, self[:4])), order

    def find_unit_starts(self) -> Mask:
        """Return whether each sorted row is the first of its item and target."""
        return find_run_starts(self.item) | find_run_starts(self.target)

    def find_vote_starts(self) -> Mask:
        """Return whether each sorted row is the first of its item, target and rater."""
        return self.find_unit_starts() | find_run_starts(self.rater)


def find_run_starts(column: NDArray[Any]) -> Mask:
    """Return whether each element differs from the previous one."""
    is_start = np.ones(len(column), bool)
    np.not_equal(column[1:], column[:-1], out=is_start[1:])
    return is_start


def compute_sort_order(keys: Sequence[Codes]) -> Codes:
    """Return the stable lexicographic order of `keys`, the most significant first.

    NumPy's `sort` is much faster than its `argsort`, so as many keys as fit in 64 bits are packed
    above the row index. The remaining keys take further passes, as in a radix sort.
    """
    n_rows, order = len(keys[0]), None
    remaining = [(key, width) for key in keys if (width := int(key.max()).bit_length())]
    while remaining:
        packed, n_bits = np.arange(n_rows, dtype=np.uint64), n_rows.bit_length()
        while remaining and n_bits + remaining[-1][1] <= 64:
            key, width = remaining.pop()
            _pack_key(key if order is None else gather_values(key, order), n_bits, packed)
            n_bits += width
        packed.sort()
        permutation = packed.astype(np.uint32) & np.uint32((1 << n_rows.bit_length()) - 1)
        order = permutation if order is None else gather_values(order, permutation)
    return np.arange(n_rows, dtype=np.uint32) if order is None else order


@kernel
def _pack_key(key: Codes, shift: int, packed: NDArray[np.uint64]) -> None:
    """Compute `packed |= key << shift` in place. Both arrays have shape (rows,)."""
    for row in range(len(key)):
        packed[row] |= np.uint64(key[row]) << np.uint64(shift)
