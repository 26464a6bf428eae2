"""Assign high-quality raters round-robin, skipping those who already labelled the item."""

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Integers
from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset
from consensio.numerics.jit import kernel

# Keeps each list readable, and bounds the memory under a very large budget.
MAX_SUGGESTED_RATER_COUNT = 10
# Relative to the mean quality. At 1, half of a set of equal raters would never be suggested.
_MIN_RELATIVE_QUALITY = 0.9


def suggest_raters(
    dataset: Dataset, raters: pl.DataFrame, items: Codes, n_more: Integers
) -> pl.Series:
    """Return up to `n_more` comma-separated raters for each of `items`, given the rater table.

    The rows of one item get the same raters.
    """
    eligible = _rank_eligible_raters(dataset, raters)
    row_counts = np.minimum(n_more, min(MAX_SUGGESTED_RATER_COUNT, len(eligible)))
    _, first_row, inverse = np.unique(items, return_index=True, return_inverse=True)
    item_index = np.argsort(np.argsort(first_row))[inverse]  # in order of first occurrence
    item_counts = np.zeros(len(first_row), np.int64)
    np.maximum.at(item_counts, item_index, row_counts)
    assigned = np.full((len(first_row), item_counts.max(initial=1)), len(eligible), np.uint32)
    starts, excluded = _find_previous_raters(dataset, items[np.sort(first_row)], eligible)
    _assign_round_robin(starts, excluded, item_counts, np.full(len(eligible), -1), assigned)
    names = cast_to_text(dataset.codebook.raters.gather(eligible)).extend_constant(None, 1)
    columns = {
        str(i): names.gather(np.where(i < row_counts, assigned[item_index, i], len(eligible)))
        for i in range(assigned.shape[1])
    }
    joined = pl.concat_str(pl.all(), separator=", ", ignore_nulls=True)
    return pl.DataFrame(columns).select(joined).to_series()


def _rank_eligible_raters(dataset: Dataset, raters: pl.DataFrame) -> Codes:
    """Rank by the lower bound of quality, which a few correct labels do not raise."""
    table = raters.join(dataset.codebook.raters.to_frame("rater").with_row_index("code"), "rater")
    lower, n_labels = pl.col("lower"), pl.col("n_labels")
    # Weighted, since most raters in a crowd have too few labels to set a reference.
    mean = lower.dot(n_labels) / n_labels.sum()
    if "kind" in table.columns:  # A rater has a row for each kind.
        table = table.group_by("code").agg(mean, n_labels.sum(), pl.max("flags"))
    table = table.filter(flags="").filter(lower >= _MIN_RELATIVE_QUALITY * mean)
    return table.sort(-lower, "code")["code"].to_numpy()


def _find_previous_raters(
    dataset: Dataset, items: Codes, raters: Codes
) -> tuple[Integers, Integers]:
    """Return (items + 1,) offsets, and indices into `raters` of those who labelled each item."""
    item_index = np.full(len(dataset.codebook.items), -1)
    rater_index = np.full(len(dataset.codebook.raters), -1)
    item_index[items], rater_index[raters] = np.arange(len(items)), np.arange(len(raters))
    parts = []
    for group in dataset.groups:
        group_index = rater_index[group.raters]
        for block, codes in group.iter_blocks_with_items():
            item, rater = block.repeat_per_label(item_index[codes]), group_index[block.rater]
            parts.append((item * len(raters) + rater)[(item >= 0) & (rater >= 0)])
    keys = np.sort(np.concatenate(parts))
    return np.searchsorted(keys, np.arange(len(items) + 1) * len(raters)), keys % len(raters)


@kernel
def _assign_round_robin(
    starts: Integers, excluded: Integers, counts: Integers, last_item: Integers, assigned: Codes
) -> None:
    """Write up to `counts[i]` raters to `assigned[i]`, skipping `excluded[starts[i]:starts[i+1]]`.

    `last_item` is a (raters,) work array filled with -1.
    """
    rater = 0
    for item in range(len(counts)):
        for index in range(starts[item], starts[item + 1]):
            last_item[excluded[index]] = item
        assigned_count = 0
        for _ in range(len(last_item)):
            if assigned_count == counts[item]:
                break
            if last_item[rater] != item:
                assigned[item, assigned_count] = rater
                assigned_count += 1
            rater = (rater + 1) % len(last_item)
