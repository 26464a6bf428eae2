"""Each unit's priority for more labels, and the reason for it.

The priority is an uncertainty that is comparable across targets and kinds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from consensio.data.dataset import Dataset, FittedDataset, TargetGroup
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.method import Fit
from consensio.engine.posterior import CategoricalPosterior, ContinuousPosterior
from consensio.label_types import Categorical, Continuous, LabelType
from consensio.label_types.base import Columns
from consensio.label_types.categorical import TIE_RATIO
from consensio.methods.continuous.common import robust
from consensio.tables.items import build_item_columns, stack_units
from consensio.tables.kinds import collect_targets, concat_kinds, split_dataset, split_fitted

# Most methods are overconfident, and a majority vote is certain of a single label.
_DISSENT_WEIGHT = 0.3
# With typical noise, n labels give a relative std of 1 / sqrt(n). This multiple is unusually wide.
_WIDE_STD_RATIO = 1.5
_MIN_PRIORITY = 1e-24  # Lower values are rounding errors.
_N_LABELS, _SUPPORT, _RELATIVE_STD = map(pl.col, ("n_labels", "support", "relative_std"))


class _Policy(NamedTuple):
    measure_units: Callable[[Labels, Fit], Partitioned[Columns]]  # extra columns for the other two
    priority: pl.Expr
    reason: pl.Expr


def list_candidates(fitted: FittedDataset) -> pl.DataFrame:
    """Return the item rows that are not gold and have a positive `priority`, with encoded ids."""
    tables = {}
    for label_type, subset in split_fitted(fitted):
        table = stack_units(subset, _build_columns)
        table = table.with_columns(
            uncertainty=label_type.compute_uncertainty(table),
            is_uncertain=label_type.is_uncertain(table),
        )
        priority = _POLICIES[type(label_type)].priority.fill_nan(1)
        tables[label_type.kind] = table.with_columns(priority=priority)
    return concat_kinds(tables).filter(~pl.col("is_gold"), pl.col("priority") > _MIN_PRIORITY)


def describe_reasons(dataset: Dataset) -> pl.Expr:
    """Return the text of the reason for each row of `list_candidates`."""
    reason: Any = pl.when(_N_LABELS == 1).then(pl.lit("only one label"))
    for label_type, subset in split_dataset(dataset):
        is_of_kind = pl.col("target").is_in(collect_targets(subset).tolist())
        reason = reason.when(is_of_kind).then(_POLICIES[type(label_type)].reason)
    return pl.coalesce(reason)


def _build_columns(group: TargetGroup, fit: Fit) -> Partitioned[Columns]:
    labels, label_type = group.labels, group.label_type
    vote_counts = label_type.count_votes(labels)

    def merge_columns(block: Block, posterior: object, measures: Columns) -> Columns:
        columns = build_item_columns(block, posterior, label_type, vote_counts)
        return columns | measures | {"is_gold": block.is_gold}

    measures = _POLICIES[type(label_type)].measure_units(labels, fit)
    return labels.map_blocks(merge_columns, fit.posteriors, measures)


def _measure_support(labels: Labels, fit: Fit) -> Partitioned[Columns]:
    """Count the votes for each unit's consensus."""

    def count_support(block: Block, posterior: CategoricalPosterior) -> Columns:
        threshold = np.maximum.reduceat(posterior.mass, posterior.starts[:-1]) * TIE_RATIO
        is_top = posterior.compute_label_probabilities(block) >= block.repeat_per_label(threshold)
        votes = np.bincount(block.candidates.slot)[block.candidates.slot]
        return {"support": np.maximum.reduceat(votes * is_top, block.starts[:-1])}

    return labels.map_blocks(count_support, fit.posteriors)


def _measure_relative_std(labels: Labels, fit: Fit) -> Partitioned[Columns]:
    """Divide each unit's std by the typical error of one label on its target.

    `Continuous.compute_uncertainty` is relative to the target's other units, and so would not
    favour a target whose units all have few labels.
    """
    scale = robust.fit_robust_scaling(labels).scale

    def scale_std(block: Block, posterior: ContinuousPosterior) -> Columns:
        return {"relative_std": posterior.std / scale[block.target]}

    return labels.map_blocks(scale_std, fit.posteriors)


_POLICIES: dict[type[LabelType], _Policy] = {
    Categorical: _Policy(
        _measure_support,
        pl.col("uncertainty") + _DISSENT_WEIGHT * (1 - (_SUPPORT + 1) / (_N_LABELS + 2)),
        pl.when("tied")
        .then(pl.format("tied after {} labels", _N_LABELS))
        .when(_SUPPORT < _N_LABELS)
        .then(pl.format("raters disagree: the answer has {} of {} votes", _SUPPORT, _N_LABELS))
        .when("is_uncertain")
        .then(pl.format("{} labels agree, but they are weak evidence", _N_LABELS))
        .otherwise(pl.format("{} labels agree; more would confirm them", _N_LABELS)),
    ),
    Continuous: _Policy(
        _measure_relative_std,
        # Bounded, so that one outlier or one large-valued item cannot take the whole budget.
        1 / (1 + _RELATIVE_STD**-2),
        pl.when(_RELATIVE_STD * _N_LABELS.sqrt() > _WIDE_STD_RATIO)
        .then(pl.format("{} labels leave an unusually wide interval", _N_LABELS))
        .otherwise(pl.format("more than {} labels would narrow the interval", _N_LABELS)),
    ),
}
