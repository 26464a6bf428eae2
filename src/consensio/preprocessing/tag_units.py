"""Select the (item, tag) units that get labels, so that their number follows the ticks."""

import math

import numpy as np
import polars as pl

from consensio.core.arrays import Integers
from consensio.data.column import DictionaryColumn

MAX_DENSE_LABEL_COUNT = 2_000_000
_UNTICKED_PER_TICKED = 10
_MIN_REDUCTION = 2  # the ratio of all units to sampled units below which sampling is not used


def sample_tag_units(
    item: DictionaryColumn, ticks: pl.DataFrame, tag_count: int
) -> tuple[Integers, Integers] | None:
    """Return the (row, tag) indices of the labels to generate, or None for all combinations.

    `ticks` has the columns row and tag. Every unit with a tick is selected. Each item also gets a
    run of consecutive tags, which covers all tags evenly, so that the tags' priors and the raters'
    false-positive rates are inflated by one common factor.
    """
    if len(item) * tag_count <= MAX_DENSE_LABEL_COUNT:
        return None
    ranks = item.expand_to_rows(item.values.rank("dense").fill_null(0)).astype(np.int64)
    items = np.unique(ranks)
    ticked = np.unique(ranks[ticks["row"].to_numpy()] * tag_count + ticks["tag"].to_numpy())
    run_length = math.ceil(
        max(
            _UNTICKED_PER_TICKED * len(ticked) / len(items),
            MAX_DENSE_LABEL_COUNT / _MIN_REDUCTION / len(item),
        )
    )
    if _MIN_REDUCTION * run_length > tag_count:
        return None
    sampled = np.repeat(items, run_length) * tag_count
    sampled += np.arange(len(sampled)) % tag_count
    units = pl.Series(np.append(ticked, sampled)).unique().sort().to_numpy()
    unit_items, unit_tags = np.divmod(units, tag_count)
    starts, stops = (np.searchsorted(unit_items, ranks, side) for side in ("left", "right"))
    rows = np.repeat(np.arange(len(item)), stops - starts)
    offsets = stops - np.cumsum(stops - starts)
    return rows, unit_tags[np.arange(len(rows)) + offsets[rows]]
