"""Assign an integer code to each distinct string, in batches.

With millions of ids, polars' dictionary encoding takes over ten times as long as parsing, because
every row is a cache miss. Here strings are identified by a 96-bit hash with random seeds: among a
billion ids, the probability of any collision is below 1e-11.
"""

import secrets

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes
from consensio.numerics.jit import kernel

Hashes = NDArray[np.uint64]
BATCH_ROW_COUNT = 1 << 18  # rows
_PREFETCH_ROW_COUNT = 64


class Interner:
    """An open-addressing hash table that encodes the strings appended to it."""

    def __init__(self) -> None:
        # A slot holds a 64-bit key, then a 32-bit check hash and code + 1. 0 is empty.
        self._slots = np.zeros((1 << 10, 2), np.uint64)
        self._seeds = secrets.randbits(64), secrets.randbits(64)
        self._values = [pl.Series(dtype=pl.String)]
        self._codes = [np.zeros(0, np.uint32)]
        self._size = 0

    def add_strings(self, strings: pl.Series) -> None:
        for offset in range(0, len(strings), BATCH_ROW_COUNT):
            self._add_batch(strings.slice(offset, BATCH_ROW_COUNT))

    def get_dictionary(self) -> tuple[pl.Series, Codes]:
        """Return the distinct strings in code order, including null, and the (rows,) codes."""
        return pl.concat(self._values, rechunk=True), np.concatenate(self._codes)

    def _add_batch(self, strings: pl.Series) -> None:
        hashes = strings.to_frame("_").select(
            pl.col("_").hash(seed).alias(str(index)) for index, seed in enumerate(self._seeds)
        )
        keys, checks = (column.to_numpy(writable=True) for column in hashes)
        codes, new_rows = np.empty((2, len(strings)), np.uint32)
        next_row, old_size = 0, self._size
        while next_row < len(strings):
            if 2 * self._size >= len(self._slots):
                old_slots, self._slots = self._slots, np.zeros((4 * len(self._slots), 2), np.uint64)
                _rehash_slots(old_slots, self._slots)
            next_row, self._size = _assign_codes(
                keys, checks, self._slots, next_row, self._size, old_size, codes, new_rows
            )
        self._codes.append(codes.copy())
        if self._size > old_size:
            # Gathered strings reference the buffer of their batch; the copy releases it.
            self._values.append(strings.gather(new_rows[: self._size - old_size]) + "")


@kernel
def _assign_codes(
    keys: Hashes,
    checks: Hashes,
    slots: Hashes,
    row: int,
    size: int,
    old_size: int,
    codes: Codes,
    new_rows: Codes,
) -> tuple[int, int]:
    """Fill `codes` (rows,) from `row` until the end, or until `slots` (capacity, 2) is half full.

    `new_rows` receives the first row of each new string. Returns the next row and the new `size`.
    """
    mask, shift = np.uint64(len(slots) - 1), np.uint64(32)
    while row < len(keys) and 2 * size < len(slots):
        end = min(row + _PREFETCH_ROW_COUNT, len(keys))
        for index in range(row, end):  # Without branches, these loads overlap.
            codes[index] = slots[keys[index] & mask, 1]
        for index in range(row, end):
            key, check = keys[index], checks[index] >> shift
            slot = key & mask
            while slots[slot, 1] and (slots[slot, 0] != key or slots[slot, 1] >> shift != check):
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot, 1]:
                new_rows[size - old_size] = index
                size += 1
                slots[slot, 0], slots[slot, 1] = key, check << shift | np.uint64(size)
            codes[index] = np.uint32(slots[slot, 1]) - np.uint32(1)
        row = end
    return row, size


@kernel
def _rehash_slots(old_slots: Hashes, slots: Hashes) -> None:
    """Insert the entries of `old_slots` into the larger, empty `slots`. Both are (capacity, 2)."""
    mask = np.uint64(len(slots) - 1)
    for index in range(len(old_slots)):
        if old_slots[index, 1]:
            slot = old_slots[index, 0] & mask
            while slots[slot, 1]:
                slot = (slot + np.uint64(1)) & mask
            slots[slot, 0], slots[slot, 1] = old_slots[index, 0], old_slots[index, 1]
