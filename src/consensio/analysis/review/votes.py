"""The raters' labels of selected items, as display text."""

import numpy as np
import polars as pl

from consensio.data.column import cast_to_text
from consensio.data.dataset import Dataset

_MAX_VALUE_COUNT = 20


def build_vote_table(dataset: Dataset, items: pl.Series) -> pl.DataFrame:
    """Return item and target codes and votes, such as "cat (3), dog (1)", for the codes `items`."""
    is_selected = np.zeros(dataset.n_items, bool)
    is_selected[items.to_numpy()] = True
    parts = []
    for group in dataset.groups:
        for block, unit_items in group.iter_blocks_with_items():
            labels = np.flatnonzero(np.repeat(is_selected[unit_items], block.sizes))
            units = np.searchsorted(block.starts, labels, "right") - 1
            values = block.value[labels]
            columns = {
                "item": unit_items[units],
                "target": group.targets[block.target[units]],
                "value": values.astype(np.float64),
                "text": cast_to_text(group.label_type.decode_labels(values)),
            }
            parts.append(pl.DataFrame(columns).with_columns(is_class=group.label_type.has_classes))
    counts = pl.concat(parts).group_by(pl.all()).len("count")
    count, is_class = pl.col("count"), pl.col("is_class")
    text = pl.when(is_class | (count > 1)).then(pl.format("{} ({})", "text", count))
    counts = counts.with_columns(text=text.otherwise("text"))
    counts = counts.sort(count * is_class, "value", descending=[True, False])
    table = counts.group_by("item", "target").agg(pl.col("text").head(_MAX_VALUE_COUNT), pl.len())
    suffix = pl.when(pl.col("len") > _MAX_VALUE_COUNT).then(pl.lit(", ...")).otherwise(pl.lit(""))
    return table.select("item", "target", votes=pl.col("text").list.join(", ") + suffix)
