"""Encode the groups of items, their baselines and their pairs."""

from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.core.arrays import Integers
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.data.classes import compute_class_key


class Grouping(NamedTuple):
    keys: pl.DataFrame  # one sorted row for each group, or no columns
    item_group: Integers  # (items,)
    baseline: Integers | None  # (groups,) the group to compare with, or -1
    item_pair: Integers | None  # (items,)

    @property
    def group_count(self) -> int:
        return max(len(self.keys), 1)


def encode_groups(
    groups: pl.DataFrame | None, pair: pl.Series | None, baseline: object, item_count: int
) -> Grouping:
    if pair is not None and baseline is None:
        raise InputError(Option("pair"), " applies to differences. Set ", Option("baseline"), ".")
    if groups is None or not groups.width:
        if baseline is not None:
            raise InputError(Option("baseline"), " names a group. Set ", Option("by"), ".")
        return Grouping(pl.DataFrame(), np.zeros(item_count, np.int64), None, None)
    for column in [*groups, *([] if pair is None else [pair])]:
        if column.dtype.is_nested():
            raise InputError(f"Cannot group by {format_value(column.name)}, which holds lists.")
    keys = groups.unique().sort(pl.all(), nulls_last=True)
    item_pair = None
    if pair is not None:
        values = pair.to_frame()
        item_pair = _find_rows(values, values.unique(maintain_order=True).drop_nulls())
        item_pair = np.where(item_pair < 0, item_count + np.arange(item_count), item_pair)
    baselines = None if baseline is None else _find_baselines(keys, baseline)
    return Grouping(keys, _find_rows(groups, keys), baselines, item_pair)


def _find_rows(rows: pl.DataFrame, keys: pl.DataFrame) -> Integers:
    """Return the index in `keys` of each of `rows`, or -1."""
    name = "_".join([*keys.columns, "index"])
    indexed = keys.with_row_index(name)
    joined = rows.join(indexed, keys.columns, "left", nulls_equal=True, maintain_order="left")
    return joined[name].cast(pl.Int64).fill_null(-1).to_numpy()


def _find_baselines(keys: pl.DataFrame, baseline: object) -> Integers:
    """`baseline` has a value for every column, or for one: then the others must be equal."""
    values = list(baseline) if isinstance(baseline, list | tuple) else [baseline]
    candidates = [[name] for name in keys.columns] if len(values) == 1 else [keys.columns]
    for keep_case in True, False:
        expected = [compute_class_key(value, keep_case=keep_case) for value in values]
        for names in candidates:
            for row in keys.select(names).unique(maintain_order=True).iter_slices(1):
                if [compute_class_key(v, keep_case=keep_case) for v in row.row(0)] == expected:
                    fixed = [column.gather([0] * len(keys)) for column in row]
                    indices = _find_rows(keys.with_columns(fixed), keys)
                    return np.where(indices == np.arange(len(keys)), -1, indices)
    choices = format_list(keys.to_series().drop_nulls().unique(maintain_order=True).to_list())
    ending = f" is {format_list(values)}, which is not a group. The groups include {choices}."
    raise InputError(Option("baseline"), ending)
