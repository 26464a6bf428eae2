"""Range-partition label tables by item id.

The partitions are ranges of ids, so their concatenation has the item order of a local run.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.cluster.executor import DaskExecutor
from consensio.core.arrays import Codes
from consensio.data.column import DictionaryColumn, cast_to_text, count_codes
from consensio.data.keys import parse_integer_ids
from consensio.data.table import LabelTable
from consensio.engine.executor import Partitioned
from consensio.preprocessing import blocking
from consensio.preprocessing.rows import compute_sort_order

LABELS_PER_PARTITION = 2_000_000
MIN_PARTITION_COUNT = 8  # if there are enough labels for that many blocks
_ID_SAMPLE_SIZE = 20_000


class ItemRanges(NamedTuple):
    """The boundaries between partitions: integers if all ids are integers, else text."""

    bounds: pl.Series

    def partition_items(self, item: DictionaryColumn) -> Codes:
        """Return the partition index of each row."""
        keys = cast_to_text(item.values) if item.values.dtype != self.bounds.dtype else item.values
        if keys.dtype == pl.String:  # Gold matches an item in any Unicode normalization form.
            keys = keys.str.normalize("NFC")
        keys = keys.cast(self.bounds.dtype, strict=False)
        return item.expand_to_rows(self.bounds.search_sorted(keys, side="right").cast(pl.UInt32))


@dataclass(frozen=True)
class _IdSample:
    """The ids with the lowest hashes, which do not depend on the order of the rows."""

    ids: pl.Series
    is_integer: bool  # whether all ids, sampled or not, are integers

    @classmethod
    def from_table(cls, table: LabelTable | None) -> Self:
        if table is None:
            return cls(pl.Series(dtype=pl.String), True)
        ids = table["item"].values.drop_nulls()
        ids = cast_to_text(ids.unique() if table["item"].codes is None else ids)
        return cls(_sample_ids(ids), parse_integer_ids(ids) is not None)

    def __add__(self, other: Self) -> Self:
        ids = _sample_ids(pl.concat([self.ids, other.ids]))
        return type(self)(ids, self.is_integer and other.is_integer)


def shuffle_by_item(
    tables: Partitioned[LabelTable | None], n_rows: int, cast_ids: bool, executor: DaskExecutor
) -> tuple[Partitioned[LabelTable], ItemRanges]:
    """Partition `tables`, independently of the workers. `cast_ids` converts item ids to text."""
    sample = executor.sum_blocks(_IdSample.from_table, tables)
    min_count = min(MIN_PARTITION_COUNT, n_rows // blocking.MIN_BLOCK_SIZE)
    n_partitions = max(-(-n_rows // LABELS_PER_PARTITION), min_count)
    keys = (
        sample.ids.cast(pl.Int64) if sample.is_integer else sample.ids.str.normalize("NFC")
    ).sort()
    quantiles = np.unique(np.arange(1, n_partitions) * len(keys) // n_partitions)
    ranges = ItemRanges(keys.gather(quantiles[quantiles > 0]))
    shards = executor.map_blocks(_split_table, tables, ranges).parts
    groups = [executor.select_element(shards, index) for index in range(len(ranges.bounds) + 1)]
    return executor.map_groups(partial(_concat_shards, sample.is_integer, cast_ids), groups), ranges


def drop_unused_values(table: LabelTable) -> LabelTable:
    return table.map_columns(DictionaryColumn.drop_unused_values)


def _sample_ids(ids: pl.Series) -> pl.Series:
    return ids.to_frame("id").unique().bottom_k(_ID_SAMPLE_SIZE, by=pl.col("id").hash()).to_series()


def _split_table(table: LabelTable | None, ranges: ItemRanges) -> list[LabelTable | None]:
    n_partitions = len(ranges.bounds) + 1
    if table is None or not len(table):
        return [None] * n_partitions
    partition = ranges.partition_items(table["item"])
    stops = count_codes(partition, n_partitions).cumsum()
    shard_rows = np.split(compute_sort_order([partition]).astype(np.int64), stops[:-1])
    # Empty shards are sent too, so that every partition has all sources and column types.
    first, *others = (drop_unused_values(table.gather_rows(rows)) for rows in shard_rows)
    return [first, *(replace(shard, diagnostics=()) for shard in others)]


def _concat_shards(is_integer: bool, cast_ids: bool, *shards: LabelTable | None) -> LabelTable:
    table = LabelTable.concat_tables([shard for shard in shards if shard is not None])
    if cast_ids:
        item = table["item"]
        table = table.assign_column("item", item.replace_values(cast_to_text(item.values)))
    return replace(table, has_text_ids=not is_integer)
