"""Each rater's labels, counted against the consensus."""

import numpy as np
import polars as pl

from consensio.core.arrays import Codes, Integers, Mask
from consensio.core.errors import InputError
from consensio.data.dataset import FittedDataset
from consensio.engine.block import Block
from consensio.label_types.base import LabelType
from consensio.tables.kinds import collect_classes, concat_kinds, split_fitted
from consensio.tables.sparse_counts import SparseCounts

NO_CONFUSION_MESSAGE = (
    "Continuous labels have no confusion matrices. Use the rater table's bias and spread instead."
)


def build_confusion_table(fitted: FittedDataset, raters: Codes | None = None) -> pl.DataFrame:
    """Return rater, [target], truth, label, count and share for the non-empty cells.

    `truth` is the consensus. The shares of one rater, target and truth sum to 1. `raters` has the
    codes of the raters to include; the default is all named raters.
    """
    is_selected = fitted.dataset.codebook.raters.is_not_null().to_numpy()
    if raters is not None:
        is_selected = is_selected & np.isin(np.arange(len(is_selected)), raters)
    tables = {
        label_type.kind: _build_table(subset, is_selected)
        for label_type, subset in split_fitted(fitted)
        if label_type.has_classes
    }
    if not tables:
        raise InputError(NO_CONFUSION_MESSAGE)
    return concat_kinds(tables)


def _build_table(fitted: FittedDataset, is_selected: Mask) -> pl.DataFrame:
    codebook, parts = fitted.dataset.codebook, []
    class_codes, class_values = collect_classes(fitted.dataset)
    for group, fit in zip(fitted.dataset.groups, fitted.fits, strict=True):
        arguments = group.label_type, group.label_type.count_votes(group.labels)
        cells = group.labels.sum_blocks(
            _count_cells, fit.posteriors, *arguments, is_selected[group.raters]
        )
        classes = np.searchsorted(class_codes, group.classes).astype(np.uint32)
        axes = {"rater": group.raters, "target": group.targets, "truth": classes, "label": classes}
        indices = np.unravel_index(cells.keys, [len(codes) for codes in axes.values()])
        columns = {name: axes[name][index] for name, index in zip(axes, indices, strict=True)}
        parts.append(pl.DataFrame(columns | {"count": cells.counts.astype(np.int64)}))
    table = pl.concat(parts).sort("rater", "target", "truth", "label")
    lookups = {"rater": codebook.raters, "target": codebook.targets}
    lookups |= {"truth": class_values, "label": class_values}
    return table.select(
        *(ids.gather(table[name]).alias(name) for name, ids in lookups.items() if ids is not None),
        "count",
        share=pl.col("count") / pl.col("count").sum().over("rater", "target", "truth"),
    )


def _count_cells(
    block: Block, posterior: object, label_type: LabelType, vote_counts: Integers, is_selected: Mask
) -> SparseCounts:
    truth = label_type.build_item_columns(block, posterior, vote_counts)["label"]
    target, truth = block.repeat_per_label(block.target), block.repeat_per_label(truth)
    shape = block.n_raters, block.n_targets, block.n_classes, block.n_classes
    keys = np.ravel_multi_index((block.rater, target, truth, block.value), shape)
    return SparseCounts.from_keys(keys[is_selected[block.rater]])
