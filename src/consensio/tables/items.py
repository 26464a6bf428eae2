"""The tables indexed by unit: the consensus and the class probabilities."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from consensio.core.arrays import Integers
from consensio.data.dataset import Dataset, FittedDataset, TargetGroup
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.method import Fit
from consensio.engine.posterior import CategoricalPosterior
from consensio.label_types.base import Columns, LabelType
from consensio.tables.keys import add_item_columns, add_target_keys
from consensio.tables.kinds import concat_tables

# With more classes, a row for every unit and class would far outnumber the labels.
MAX_DENSE_CLASS_COUNT = 100
_MIN_SPARSE_PROBABILITY = 1e-6
_SOURCES = ("raters", "gold")

# Returns the columns of each block of a target group, or None to omit the group.
ColumnBuilder = Callable[[TargetGroup, Fit], Partitioned[Columns] | None]


def count_class_votes(group: TargetGroup) -> Integers:
    """Return the (classes,) label counts that break ties."""
    return group.label_type.count_votes(group.labels)


def build_item_table(fitted: FittedDataset, vote_counts: Sequence[Integers] = ()) -> pl.DataFrame:
    """Return item, [target], the label types' columns, n_labels, source and the kept columns.

    If `fitted` is one partition, `vote_counts` has each group's counts over the whole input.
    """
    table = stack_item_columns(fitted, vote_counts)
    source = pl.Series("source", _SOURCES).gather(table["is_gold"].cast(pl.UInt32))
    table = table.select(pl.exclude("n_labels", "is_gold"), "n_labels", source)
    return decode_ids(table, fitted.dataset)


def stack_item_columns(fitted: FittedDataset, vote_counts: Sequence[Integers] = ()) -> pl.DataFrame:
    """Return item and target codes, the label types' columns, n_labels and is_gold."""
    groups = fitted.dataset.groups
    counts = dict(zip(groups, vote_counts or map(count_class_votes, groups), strict=True))

    def build_columns(group: TargetGroup, fit: Fit) -> Partitioned[Columns]:
        arguments = fit.posteriors, group.label_type, counts[group]
        return group.labels.map_blocks(_build_columns_with_gold, *arguments)

    return stack_units(fitted, build_columns)


def _build_columns_with_gold(
    block: Block, posterior: object, label_type: LabelType, vote_counts: Integers
) -> Columns:
    is_gold = np.zeros(block.n_units, bool)
    is_gold[block.gold_units] = True
    return build_item_columns(block, posterior, label_type, vote_counts) | {"is_gold": is_gold}


def build_item_columns(
    block: Block, posterior: object, label_type: LabelType, vote_counts: Integers
) -> Columns:
    columns = label_type.build_item_columns(block, posterior, vote_counts)
    return columns | {"n_labels": block.sizes.astype(np.int64)}


def build_probability_table(fitted: FittedDataset) -> pl.DataFrame:
    """Return item, [target], label, probability and the kept columns, for groups with classes."""

    def build_columns(group: TargetGroup, fit: Fit) -> Partitioned[Columns] | None:
        if not group.label_type.has_classes:
            return None
        return group.labels.map_blocks(_build_probability_columns, fit.posteriors)

    return decode_ids(stack_units(fitted, build_columns), fitted.dataset)


def stack_units(fitted: FittedDataset, build_columns: ColumnBuilder) -> pl.DataFrame:
    """Return item and target codes and every block's columns, sorted, with "label" decoded.

    Columns with several rows per unit must include "unit", each row's index within the block.
    """
    parts = []
    for group, fit in zip(fitted.dataset.groups, fitted.fits, strict=True):
        if (partitioned := build_columns(group, fit)) is None:
            continue
        collected = group.labels.executor.collect_parts(partitioned)
        for (block, items), columns in zip(group.iter_blocks_with_items(), collected, strict=True):
            unit = columns.pop("unit", slice(None))
            data = {"item": items[unit], "target": group.targets[block.target][unit], **columns}
            if "label" in data:
                data["label"] = group.label_type.decode_labels(data["label"])  # type: ignore[assignment]
            parts.append(pl.DataFrame(data))
    table = concat_tables(parts)
    return table.sort("item", "target", maintain_order=True) if len(fitted.fits) > 1 else table


def decode_ids(table: pl.DataFrame, dataset: Dataset, *, add_kept: bool = True) -> pl.DataFrame:
    """Replace item and target codes by ids and key columns. `add_kept` appends `keep` columns."""
    table = add_item_columns(table, dataset, add_kept=add_kept)
    if (targets := dataset.codebook.targets) is None:
        return table.drop("target")
    return add_target_keys(table.with_columns(target=targets.gather(table["target"])), dataset)


def _build_probability_columns(block: Block, posterior: CategoricalPosterior) -> Columns:
    if block.n_classes <= MAX_DENSE_CLASS_COUNT:
        table = posterior.to_table()
        table[block.gold_units] = 0
        table[block.gold_units, block.gold_values] = 1
        unit, label = np.indices(table.shape, np.uint32).reshape(2, -1)
        return {"unit": unit, "label": label, "probability": table.ravel()}
    unit = np.repeat(np.arange(block.n_units), np.diff(posterior.starts))
    is_listed = (posterior.mass >= _MIN_SPARSE_PROBABILITY) & ~np.isin(unit, block.gold_units)
    columns: Columns = {
        "unit": np.append(unit[is_listed], block.gold_units),
        "label": np.append(posterior.classes[is_listed], block.gold_values),
        "probability": np.append(posterior.mass[is_listed], np.ones(len(block.gold_units))),
    }
    order = np.argsort(columns["unit"], kind="stable")
    return {name: column[order] for name, column in columns.items()}
