"""Group targets by their classes. Rater parameters are shared only within a target group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Integers
from consensio.core.kinds import Kind
from consensio.data.codebook import Codebook, Scale
from consensio.data.column import cast_to_text, compact_codes, count_codes
from consensio.data.dataset import Dataset, InputMetadata, TargetGroup
from consensio.engine.block import Splits
from consensio.engine.executor import Executor, Partitioned, SortedSet
from consensio.engine.labels import Labels
from consensio.label_types import create_label_type
from consensio.label_types.base import LabelType
from consensio.preprocessing.blocking import BlockOffset, cut_blocks
from consensio.preprocessing.partition import EncodedRows
from consensio.preprocessing.rows import Rows, compute_sort_order, find_run_starts


class GroupSchema(NamedTuple):
    """The sorted target and class codes of a target group, and its label type."""

    targets: Codes
    classes: Codes
    label_type: LabelType

    @classmethod
    def from_codes(cls, targets: Codes, classes: Codes, codebook: Codebook) -> Self:
        values = (
            codebook.classes.values.gather(classes) if codebook.classes and len(classes) else None
        )
        kind = codebook.scales[codebook.get_scale_index(targets[0])].kind
        return cls(targets, classes, create_label_type(kind, values))


def find_used_classes(partition: EncodedRows) -> SortedSet:
    """Return each `target * n_classes + class` that occurs; none if all targets form one group."""
    codebook, rows, gold = partition.codebook, partition.rows, partition.gold
    if codebook.classes is None or codebook.classes.is_fixed or codebook.n_targets == 1:
        return SortedSet(np.zeros(0, np.int64))
    n_classes = len(codebook.classes)
    pairs = pl.Series(rows.target.astype(np.int64) * n_classes + rows.value).unique().to_numpy()
    gold_pairs = gold.keys % codebook.n_targets * n_classes + gold.values
    return SortedSet(np.unique(np.concatenate([pairs, gold_pairs, partition.tag_classes])))


def group_targets(used_classes: Integers, codebook: Codebook) -> list[GroupSchema]:
    """Group the targets of one scale by their classes, given the result of `find_used_classes`."""
    (scale,), n_classes = codebook.scales, len(codebook.classes or ())
    groups: dict[tuple[int, ...], list[int]] = {}
    if len(used_classes):
        used_classes = used_classes[np.isin(used_classes // n_classes, scale.targets)]
        starts = np.flatnonzero(find_run_starts(used_classes // n_classes))
        parts = np.split(used_classes % n_classes, starts[1:])
        for target, classes in zip(scale.targets.tolist(), parts, strict=True):
            groups.setdefault(tuple(classes), []).append(target)
    else:
        groups[tuple(range(n_classes))] = scale.targets.tolist()
    return [
        GroupSchema.from_codes(np.array(targets, np.uint32), np.array(codes, np.uint32), codebook)
        for codes, targets in groups.items()
    ]


def split_by_group(rows: Rows, schemas: Sequence[GroupSchema]) -> Iterator[tuple[int, Rows]]:
    """Yield the index and the rows of each target group that has rows, preserving their order."""
    if len(schemas) == 1:
        yield 0, rows
        return
    target_group = np.zeros(max(schema.targets[-1] for schema in schemas) + 1, np.uint32)
    for index, schema in enumerate(schemas):
        target_group[schema.targets] = index
    group = target_group[rows.target]
    rows = rows.select_rows(compute_sort_order([group]))
    bounds = np.cumsum([0, *np.bincount(group)])
    for index, (start, stop) in enumerate(pairwise(bounds)):
        if stop > start:
            yield index, rows.select_rows(slice(start, stop))


def build_dataset(
    partition: EncodedRows,
    codebook: Codebook,
    schemas: Sequence[GroupSchema],
    metadata: InputMetadata,
    executor: Executor,
    offsets: Sequence[BlockOffset] = (),
) -> Dataset:
    """Build the dataset of a sorted partition. On a cluster, each schema has an offset."""
    groups = [
        _build_group(partition, rows, schemas[index], executor, offsets[index] if offsets else None)
        for index, rows in split_by_group(partition.rows, schemas)
    ]
    items, metadata = (
        partition.codebook.items,
        replace(metadata, item_metadata=partition.item_metadata),
    )
    return Dataset(replace(codebook, items=items), groups, metadata, len(items))


def merge_scales(datasets: Sequence[Dataset], scales: Sequence[Scale]) -> Dataset:
    """Merge datasets that share their ids, and whose class codes are those of their `scales`."""
    codebook = replace(datasets[0].codebook, scales=tuple(scales))
    groups, offsets = [], codebook.class_offsets
    for group in (group for dataset in datasets for group in dataset.groups):
        classes = group.classes + np.uint32(offsets[codebook.get_scale_index(group.targets[0])])
        schema = GroupSchema.from_codes(group.targets, classes, codebook)
        groups.append(replace(group, classes=classes, label_type=schema.label_type))
    groups.sort(key=lambda group: group.targets[0])
    return replace(datasets[0], codebook=codebook, groups=groups)


def _build_group(
    partition: EncodedRows,
    rows: Rows,
    schema: GroupSchema,
    executor: Executor,
    offset: BlockOffset | None,
) -> TargetGroup:
    codebook, gold, (targets, classes, label_type) = partition.codebook, partition.gold, schema
    rows, splits = _extract_splits(rows, classes)
    starts = np.append(np.flatnonzero(rows.find_unit_starts()), len(rows.item)).astype(np.uint32)
    items, unit_targets = rows.item[starts[:-1]], rows.target[starts[:-1]]
    keys = items.astype(np.int64) * codebook.n_targets + unit_targets
    gold_units = np.minimum(np.searchsorted(keys, gold.keys), len(keys) - 1)
    is_in_group = keys[gold_units] == gold.keys
    gold_values = _to_local_codes(gold.values[is_in_group], classes)
    if offset is None:
        raters, rater = compact_codes(rows.rater, len(codebook.raters))
    else:
        raters, rater = offset.raters, _to_local_codes(rows.rater, offset.raters)
    target = _to_local_codes(rows.target, targets)
    blocks = cut_blocks(
        Rows(rows.item, target, rater, _to_local_codes(rows.value, classes)),
        starts,
        (gold_units[is_in_group].astype(np.uint32), gold_values),
        n_raters=len(raters),
        n_targets=len(targets),
        n_classes=len(classes),
        offset=offset,
        splits=splits,
    )
    labels = Labels(
        blocks=Partitioned(blocks),
        executor=executor,
        rater_sizes=count_codes(rater, len(raters)),
        target_sizes=np.bincount(target[starts[:-1]], minlength=len(targets)),
        rater_names=cast_to_text(codebook.raters.gather(raters)).to_list(),
        n_classes=len(classes),
        is_ordered=label_type.kind is Kind.ORDINAL,
        n_gold=len(gold_values),
        has_splits=splits is not None,
    )
    return TargetGroup(labels, items, raters, *schema)


def _extract_splits(rows: Rows, classes: Codes) -> tuple[Rows, Splits | None]:
    """Return the first row of each vote, and the entries of the votes that have several rows."""
    if rows.share is None or not (is_split := rows.share < 1).any():
        return rows, None
    is_first = rows.find_vote_starts()
    label_index = (np.cumsum(is_first)[is_split] - 1).astype(np.uint32)
    value = _to_local_codes(rows.value[is_split], classes)
    return rows.select_rows(is_first), Splits(label_index, value, rows.share[is_split])


def _to_local_codes(codes: NDArray[Any], group_codes: Codes) -> NDArray[Any]:
    """Return the index of each code in the sorted `group_codes`, which are empty for numbers."""
    if not len(group_codes) or group_codes[-1] < len(group_codes):
        return codes
    return np.searchsorted(group_codes, codes).astype(np.uint32)
