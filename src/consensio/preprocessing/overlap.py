"""Diagnose degenerate designs: one item, one rater, one class, or raters without shared items."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.numerics.jit import kernel
from consensio.preprocessing.partition import EncodedRows

_SINGLE_ITEM_ROW_THRESHOLD = 100


@dataclass(frozen=True, eq=False)
class Overlap:
    """The connected components of raters who share units, as an additive statistic."""

    has_shared_units: bool
    root: Codes  # (raters,) the lowest rater code in each rater's component

    @classmethod
    def from_partition(cls, partition: EncodedRows) -> Self:
        is_start = partition.rows.find_unit_starts()
        root = np.arange(len(partition.codebook.raters), dtype=np.uint32)
        if has_shared_units := not is_start.all():
            _merge_components(partition.rows.rater, is_start, root)
        return cls(has_shared_units, root)

    def __add__(self, other: Self) -> Self:
        root = self.root.copy()
        edges = np.column_stack([np.arange(len(root), dtype=np.uint32), other.root])
        _merge_components(edges.ravel(), np.tile([True, False], len(root)), root)
        return type(self)(self.has_shared_units or other.has_shared_units, root)


def check_single_item(partition: EncodedRows, options: Options) -> list[Diagnostic]:
    """Check an input that has one item. Many repeats indicate a wrong item column, and raise."""
    codebook, (rule, table, n_rows) = partition.codebook, partition.repeat_policy
    if n_rows == 1 or not table.names.get("item"):
        return []
    column = f"The column {format_value(table.names['item'])}"
    threshold = max(_SINGLE_ITEM_ROW_THRESHOLD, 2 * len(codebook.raters) * codebook.n_targets)
    if n_rows >= threshold and not options.repeats and rule != "slots":
        raise InputError(
            f"{column} is {format_value(codebook.items[0])} in all {n_rows:,} rows of {table.name}",
            ". Set ",
            Option("item"),
            " to the column that identifies the items, or set ",
            Option("repeats"),
            " if the rows are repeats of one item.",
        )
    return [Diagnostic("constant-item-column", f"{column} names only one item.")]


def describe_overlap(overlap: Overlap, codebook: Codebook, n_items: int) -> list[Diagnostic]:
    diagnostics = []
    is_named = codebook.raters.is_not_null().to_numpy(writable=True)
    if len(codebook.scales) == len(codebook.classes or ()) == 1:
        message = "There is only one class, so the raters cannot be distinguished."
        diagnostics.append(Diagnostic("single-class", message))
    if n_items == 1:
        message = "With only one item, little can be learned about the raters."
        diagnostics.append(Diagnostic("single-item", message))
    if len(is_named) == 1 and is_named[0]:
        message = "There is only one rater, so the labels cannot be checked."
        diagnostics.append(Diagnostic("single-rater", message))
    elif not overlap.has_shared_units:
        message = "Raters never overlap: every item has just one label."
        diagnostics.append(Diagnostic("no-overlap", message))
    elif (n_components := len(np.unique(overlap.root[is_named]))) > 1:
        message = " that never overlap, so quality compares raters only within a group."
        count = Count(n_components, "group")
        diagnostics.append(Diagnostic("disconnected-raters", "The raters form ", count, message))
    return diagnostics


@kernel
def _merge_components(rater: Codes, is_unit_start: Mask, root: Codes) -> None:
    """Join the raters of each unit by union-find, stopping once all are connected.

    `rater` and `is_unit_start` have shape (rows,). `root` (raters,) is updated in place.
    """
    n_components, previous = len(root), rater[0]
    for row in range(len(rater)):
        current = rater[row]
        while root[current] != current:
            root[current] = root[root[current]]
            current = root[current]
        if is_unit_start[row]:
            previous = current
        elif current != previous:
            root[max(current, previous)] = min(current, previous)
            previous = min(current, previous)
            n_components -= 1
            if n_components == 1:
                break
    for code in range(len(root)):
        root[code] = root[root[code]]
