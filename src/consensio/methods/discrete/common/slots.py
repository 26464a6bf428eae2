"""Operations on (slots,) arrays, which have one entry per candidate class of each unit.

With many classes, a unit's candidates are the classes of its labels. Unlisted classes score 0.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats
from consensio.engine.block import Block
from consensio.methods.discrete.common import confusion
from consensio.numerics.jit import kernel
from consensio.numerics.segments import sum_groups, sum_segments


def repeat_per_slot(block: Block, per_unit: NDArray[Any]) -> NDArray[Any]:
    """Repeat each unit's entry for each of its candidates."""
    return np.repeat(per_unit, np.diff(block.candidates.starts))


def sum_by_slot(block: Block, per_label: Floats) -> Floats:
    """Sum the (labels,) array `per_label` by slot."""
    return sum_groups(block.candidates.slot, per_label, len(block.candidates.classes))


def compute_cell_indices(block: Block) -> Codes:
    """Return each slot's index in a flattened (targets, classes) table."""
    offsets = repeat_per_slot(block, block.target * np.uint32(block.n_classes))
    return np.asarray(offsets + block.candidates.classes, np.uint32)


def gather_by_class(block: Block, table: Floats) -> Floats:
    """Return each slot's entry in the (targets, classes) `table`."""
    if len(block.candidates.classes) == block.n_units * block.n_classes:
        return table.take(block.target, axis=0).ravel()
    return table.ravel()[
        block.candidates.classes if block.n_targets == 1 else compute_cell_indices(block)
    ]


def sum_by_class(block: Block, values: Floats) -> Floats:
    """Sum the (slots,) `values` into a (targets, classes) table."""
    shape = block.n_targets, block.n_classes
    if block.n_targets == 1:
        return sum_groups(block.candidates.classes, values, block.n_classes).reshape(shape)
    return sum_groups(compute_cell_indices(block), values, shape[0] * shape[1]).reshape(shape)


def count_unlisted_classes(block: Block) -> Floats:
    """Return the (units,) numbers of classes that are not candidates."""
    return np.asarray(block.n_classes - np.diff(block.candidates.starts), np.float64)


def find_top_slots(starts: Codes, values: Floats) -> Codes:
    """Return each unit's first slot of maximum value. `starts` is (units + 1,)."""
    top = np.empty(len(starts) - 1, np.uint32)
    _fill_top_slots(starts, values, top)
    return top


def compute_unit_maxima(block: Block, values: Floats) -> Floats:
    return values.take(find_top_slots(block.candidates.starts, values))


def compute_softmax(starts: Codes, n_classes: int, scores: Floats) -> tuple[Floats, float]:
    """Return the (slots,) probabilities and the sum of the units' log normalizers."""
    listed_counts = np.diff(starts)
    if len(scores) == len(listed_counts) * n_classes:
        table = np.empty((len(listed_counts), n_classes))
        rows = np.ascontiguousarray(scores).reshape(table.shape)
        return table.ravel(), confusion.apply_softmax(rows, table)
    unlisted_counts = n_classes - listed_counts
    top = scores.take(find_top_slots(starts, scores))
    top = np.where(unlisted_counts > 0, np.maximum(top, 0), top)
    weights = np.exp(scores - np.repeat(top, listed_counts))
    totals = sum_segments(starts, weights) + unlisted_counts * np.exp(-np.maximum(top, 0))
    return weights / np.repeat(totals, listed_counts), float(np.sum(top + np.log(totals)))


def compute_probabilities(block: Block, scores: Floats) -> Floats:
    return compute_softmax(block.candidates.starts, block.n_classes, scores)[0]


@kernel
def _fill_top_slots(starts: Codes, values: Floats, top: Codes) -> None:
    """Write the argmax of each segment of `values` to the (units,) array `top`."""
    for unit in range(len(top)):
        best, highest = starts[unit], values[starts[unit]]
        for slot in range(starts[unit], starts[unit + 1]):
            if values[slot] > highest:
                best, highest = slot, values[slot]
        top[unit] = best
