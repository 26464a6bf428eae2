"""Posterior distributions over the units of one block."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers
from consensio.engine.block import Block, list_all_classes
from consensio.numerics.jit import kernel
from consensio.numerics.segments import sum_segments

INTERVAL_COVERAGE = 0.9
NORMAL_HALF_WIDTH = 1.6448536269514722  # of the central 90% of a standard normal


@dataclass(frozen=True, eq=False)
class CategoricalPosterior:
    """Sparse class probabilities. Unlisted classes share the remaining mass equally.

    Each unit lists at least the classes that it received, in ascending order.
    """

    starts: Codes  # (units + 1,)
    classes: Codes  # (slots,)
    mass: Floats  # (slots,)
    n_classes: int

    @classmethod
    def from_table(cls, probability: Floats) -> Self:
        """Wrap a (units, classes) array."""
        n_units, n_classes = probability.shape
        return cls(*list_all_classes(n_units, n_classes), probability.ravel(), n_classes)

    @classmethod
    def from_candidates(cls, block: Block, mass: Floats) -> Self:
        """Wrap the (slots,) probabilities of `block.candidates`."""
        return cls(block.candidates.starts, block.candidates.classes, mass, block.n_classes)

    def to_table(self) -> Floats:
        """Return a dense (units, classes) array, which is large if there are many classes."""
        slot_counts = np.diff(self.starts)
        if len(self.mass) == len(slot_counts) * self.n_classes:
            return self.mass.reshape(-1, self.n_classes).copy()
        remainder = np.maximum(1 - sum_segments(self.starts, self.mass), 0)
        unlisted_mass = remainder / np.maximum(self.n_classes - slot_counts, 1)
        table = np.repeat(unlisted_mass[:, None], self.n_classes, axis=1)
        table[np.repeat(np.arange(len(slot_counts)), slot_counts), self.classes] = self.mass
        return table

    def compute_label_probabilities(self, block: Block) -> Floats:
        """Return the (labels,) probability that each label is correct; 0 or 1 on gold units."""
        gold, row = block.gold_classes, np.zeros(self.n_classes)
        out = np.empty(len(block.value))
        _get_mass(self.starts, self.classes, self.mass, block.starts, block.value, gold, row, out)
        return out


@dataclass(frozen=True, eq=False)
class ContinuousPosterior:
    """The estimate, standard deviation and 90% interval. Each array has shape (units,)."""

    mean: Floats
    std: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def from_normal(cls, mean: Floats, std: Floats) -> Self:
        return cls(mean, std, mean - NORMAL_HALF_WIDTH * std, mean + NORMAL_HALF_WIDTH * std)


Posterior = CategoricalPosterior | ContinuousPosterior


@kernel
def _get_mass(
    starts: Codes,
    classes: Codes,
    mass: Floats,
    label_starts: Codes,
    value: Codes,
    gold: Integers,
    row: Floats,
    out: Floats,
) -> None:
    """Fill `out` (labels,) with the mass of each `value`. `row` (classes,) is scratch space."""
    for unit in range(len(gold)):
        for slot in range(starts[unit], starts[unit + 1]):
            row[classes[slot]] = mass[slot]
        for label in range(label_starts[unit], label_starts[unit + 1]):
            out[label] = row[value[label]] if gold[unit] < 0 else value[label] == gold[unit]
