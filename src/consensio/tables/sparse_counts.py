"""Counts by integer key that add across blocks, in memory proportional to the labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers


@dataclass(frozen=True)
class SparseCounts:
    keys: Integers  # sorted and distinct
    counts: Floats

    @classmethod
    def from_keys(cls, keys: Integers, weights: Floats | None = None) -> Self:
        if keys.max(initial=0) < 4 * len(keys):  # A dense table is then cheaper than a sort.
            sums = np.bincount(keys, weights)
            distinct = np.flatnonzero(sums)
            return cls(distinct, sums[distinct].astype(float))
        distinct, inverse = np.unique(keys, return_inverse=True)
        return cls(distinct, np.bincount(inverse, weights).astype(float))

    def __add__(self, other: Self) -> Self:
        keys = np.append(self.keys, other.keys)
        order = np.argsort(keys, kind="stable")  # merges two sorted runs in one pass
        keys, counts = keys[order], np.append(self.counts, other.counts)[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        return type(self)(keys[starts], np.add.reduceat(counts, starts))
