"""Merge the codebooks and the target groups of several partitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Integers
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, count_codes
from consensio.data.dataset import Dataset, InputMetadata, PartitionedDataset, TargetGroup
from consensio.data.table import LabelTable
from consensio.engine.executor import Executor, Partitioned, SortedSet
from consensio.engine.labels import Labels
from consensio.preprocessing.blocking import BlockOffset
from consensio.preprocessing.grouping import GroupSchema, build_dataset, split_by_group
from consensio.preprocessing.ids import encode_ids, lookup_ids
from consensio.preprocessing.partition import EncodedRows


@dataclass(frozen=True)
class _ValueSet:
    """Distinct values, as a statistic whose sum is the union. Mixed types become text."""

    values: pl.Series

    def __add__(self, other: Self) -> Self:
        columns = [DictionaryColumn(self.values), DictionaryColumn(other.values)]
        return type(self)(DictionaryColumn.concat_columns(columns).values.unique())


def merge_codebooks(
    partitions: Partitioned[EncodedRows], executor: Executor
) -> tuple[Codebook, Partitioned[EncodedRows]]:
    """Return the codebook of all partitions, without items, and the partitions in its codes."""

    def get_template(part: EncodedRows) -> tuple[Codebook, LabelTable]:
        items = pl.Series(dtype=pl.String)
        return replace(part.codebook, items=items), part.repeat_policy.table.select_columns()

    def summarize_raters(part: EncodedRows) -> tuple[_ValueSet, list[tuple[int, int]]]:
        raters = part.codebook.raters
        return _ValueSet(raters.drop_nulls()), [(part.index, raters.null_count())]

    first = Partitioned[EncodedRows](partitions.parts[:1])
    codebook, table = executor.sum_blocks(get_template, first)
    named, anonymous_counts = executor.sum_blocks(summarize_raters, partitions)
    raters = named.values
    if len(raters):
        raters = encode_ids(table.assign_column("rater", DictionaryColumn(raters)), "rater").values
    anonymous_offsets = {}
    for index, count in anonymous_counts:
        anonymous_offsets[index] = len(raters)
        raters = raters.extend_constant(None, count)
    if (classes := codebook.classes) is not None:  # The gold of any partition may add classes.
        union = executor.sum_blocks(
            lambda part: _ValueSet(part.codebook.classes.values), partitions
        )
        classes = classes.add_values(union.values.sort().to_list())
    codebook = replace(codebook.replace_classes(classes), raters=raters)
    return codebook, executor.map_blocks(_remap_codes, partitions, codebook, anonymous_offsets)


def _remap_codes(
    partition: EncodedRows, codebook: Codebook, anonymous_offsets: Mapping[int, int]
) -> EncodedRows:
    local, rows, gold = partition.codebook, partition.rows, partition.gold
    rater_codes = lookup_ids(DictionaryColumn(local.raters), codebook.raters)
    anonymous = anonymous_offsets[partition.index] + np.arange(local.raters.null_count())
    rater_codes[local.raters.count() :] = anonymous
    rows = rows._replace(rater=rater_codes.astype(np.uint32)[rows.rater])
    if codebook.classes is not None and local.classes is not None:
        codes = codebook.classes.encode_column(DictionaryColumn(local.classes.values)).astype(
            np.uint32
        )
        rows = rows._replace(value=codes[rows.value])
        gold = gold._replace(values=codes[gold.values])
    return replace(partition, codebook=replace(codebook, items=local.items), rows=rows, gold=gold)


def merge_groups(
    partitions: Partitioned[EncodedRows],
    codebook: Codebook,
    schemas: Sequence[GroupSchema],
    metadata: InputMetadata,
    n_items: int,
    executor: Executor,
) -> PartitionedDataset:
    """Build target groups that have one block in each partition that has labels for them."""
    pairs, indices, size_rows = executor.sum_blocks(_summarize_groups, partitions, schemas)
    pair_group, pair_rater = np.divmod(pairs.values, len(codebook.raters))
    raters = [pair_rater[pair_group == group].astype(np.uint32) for group in range(len(schemas))]
    sizes = np.array(size_rows)  # (partitions, groups)
    first_labels = dict(zip(indices, (sizes.cumsum(axis=0) - sizes).tolist(), strict=True))

    def build_partition(part: EncodedRows) -> Dataset:
        offsets = [
            BlockOffset(part.index, first_label, group_raters)
            for first_label, group_raters in zip(first_labels[part.index], raters, strict=True)
        ]
        return build_dataset(part, codebook, schemas, metadata, Executor(1), offsets)

    datasets = executor.map_blocks(build_partition, partitions)
    members = [np.flatnonzero(column).tolist() for column in sizes.T]
    groups = [
        _merge_group(Partitioned([datasets.parts[i] for i in member]), schema, codes, executor)
        for member, schema, codes in zip(members, schemas, raters, strict=True)
    ]
    return PartitionedDataset(Dataset(codebook, groups, metadata, n_items), datasets, members)


def _summarize_groups(
    partition: EncodedRows, schemas: Sequence[GroupSchema]
) -> tuple[SortedSet, list[int], list[Integers]]:
    """Return each `group * n_raters + rater` that occurs, the index, and the labels per group."""
    n_raters = len(partition.codebook.raters)
    pairs, sizes = [], np.zeros(len(schemas), np.int64)
    for group, rows in split_by_group(partition.rows, schemas):
        pairs.append(group * n_raters + np.flatnonzero(count_codes(rows.rater, n_raters)))
        sizes[group] = len(rows.rater)
    return SortedSet(np.concatenate(pairs)), [partition.index], [sizes]


def _merge_group(
    datasets: Partitioned[Dataset], schema: GroupSchema, raters: Codes, executor: Executor
) -> TargetGroup:
    def get_labels(dataset: Dataset) -> Labels:
        return next(g.labels for g in dataset.groups if g.targets[0] == schema.targets[0])

    parts = executor.map_blocks(get_labels, datasets)
    rater_sizes, target_sizes, n_gold, n_split = executor.sum_blocks(
        lambda part: (part.rater_sizes, part.target_sizes, part.n_gold, int(part.has_splits)), parts
    )
    first = Partitioned[Labels](parts.parts[:1])
    labels = replace(
        executor.sum_blocks(lambda part: replace(part, blocks=Partitioned([])), first),
        blocks=executor.map_blocks(lambda part: part.blocks.parts[0], parts),
        executor=executor,
        rater_sizes=rater_sizes,
        target_sizes=target_sizes,
        n_gold=n_gold,
        has_splits=n_split > 0,
    )
    return TargetGroup(labels, np.zeros(0, np.uint32), raters, *schema)
