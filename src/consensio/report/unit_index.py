"""Map the rows of the item table to the encoded labels of their units."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes
from consensio.data.dataset import FittedDataset
from consensio.label_types.base import LabelType


class Unit(NamedTuple):
    item: int  # dataset code
    raters: Codes  # (labels,) dataset codes
    values: NDArray[Any]  # (labels,) numbers, or the target group's class codes
    label_type: LabelType
    is_gold: bool


class UnitIndex:
    def __init__(self, fitted: FittedDataset) -> None:
        self.fitted, dataset = fitted, fitted.dataset
        self._blocks = [
            (group, block, items)
            for group in dataset.groups
            for block, items in group.iter_blocks_with_items()
        ]
        self._block_starts = np.cumsum([0, *(block.n_units for _, block, _ in self._blocks)])
        sort_keys = [
            items.astype(np.int64) * dataset.codebook.n_targets + group.targets[block.target]
            for group, block, items in self._blocks
        ]
        self._unit_by_row = np.argsort(np.concatenate(sort_keys), kind="stable")

    def __getitem__(self, row: int) -> Unit:
        index = int(np.searchsorted(self._block_starts, self._unit_by_row[row], side="right")) - 1
        group, block, items = self._blocks[index]
        unit = self._unit_by_row[row] - self._block_starts[index]
        span = slice(block.starts[unit], block.starts[unit + 1])
        raters, is_gold = group.raters[block.rater[span]], bool(unit in block.gold_units)
        return Unit(int(items[unit]), raters, block.value[span], group.label_type, is_gold)

    def compute_column(self, function: Callable[..., NDArray[Any]]) -> NDArray[Any]:
        """Return the (units,) results of `function(block, posterior)`, in the order of the rows."""
        parts = [
            part
            for group, fit in zip(self.fitted.dataset.groups, self.fitted.fits, strict=True)
            for part in group.labels.executor.collect_parts(
                group.labels.map_blocks(function, fit.posteriors)
            )
        ]
        return np.concatenate(parts)[self._unit_by_row]
