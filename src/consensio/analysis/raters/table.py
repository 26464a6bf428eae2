"""The rater table. Quality has the same definition under every method."""

from collections.abc import Callable

import numpy as np
import polars as pl

from consensio.analysis.raters.assessment import (
    FLAGS,
    MIN_CHECKED_COUNT,
    RaterAssessment,
    count_rater_labels,
)
from consensio.analysis.raters.categorical import evaluate_categorical
from consensio.analysis.raters.continuous import evaluate_continuous
from consensio.analysis.raters.leave_one_out import find_copy_groups
from consensio.core.arrays import Floats, Integers
from consensio.core.kinds import Kind
from consensio.data.column import cast_to_text
from consensio.data.dataset import FittedDataset
from consensio.label_types import Categorical, Continuous, LabelType
from consensio.tables.kinds import concat_kinds, split_fitted

# A rater with too few checked labels is clipped to these quantiles of the other raters' quality.
_CLIP_QUANTILES = (0.02, 0.98)
_EVALUATORS: dict[type[LabelType], Callable[[FittedDataset, Integers], RaterAssessment]] = {
    Categorical: evaluate_categorical,
    Continuous: evaluate_continuous,
}


def build_rater_table(fitted: FittedDataset) -> pl.DataFrame:
    """Return a row for each named rater, or with several kinds for each kind and rater."""
    raters, copy_group, tables = fitted.dataset.codebook.raters, find_copy_groups(fitted), {}
    for label_type, subset in split_fitted(fitted):
        assessment = _EVALUATORS[type(label_type)](subset, copy_group)
        table = pl.DataFrame(
            {"rater": raters, "n_labels": count_rater_labels(subset.dataset).astype(np.int64)}
            | _build_quality_columns(assessment)
            | assessment.columns
            | _average_parameters(subset)
        )
        if "n_gold" in table.columns:
            scores = pl.when(pl.col("n_gold") > 0).then(pl.col("^gold_.*$"))
            table = table.with_columns(pl.col("n_gold").cast(pl.Int64), scores)
        if copy_group.any() or any("group" in fit.model.get_details() for fit in subset.fits):
            table = table.with_columns(group=pl.Series(copy_group).replace(0, None))
        if blanks := fitted.dataset.metadata.blank_counts:
            counts = cast_to_text(raters).replace_strict(blanks, default=0, return_dtype=pl.Int64)
            table = table.with_columns(n_missing=counts)
        if (metadata := fitted.dataset.metadata.rater_metadata) is not None:
            table = table.hstack(_align_metadata(metadata, raters, label_type.kind))
        flags = _format_flags(assessment, copy_group, table.get_column("is_fast", default=None))
        table = table.drop("is_fast", strict=False).with_columns(flags=flags)
        is_whole = len(subset.fits) == len(fitted.fits)
        tables[label_type.kind] = table if is_whole else table.filter(pl.col("n_labels") > 0)
    return concat_kinds(tables, add_kind=True).drop_nulls("rater")


def _align_metadata(metadata: pl.DataFrame, raters: pl.Series, kind: Kind) -> pl.DataFrame:
    """Return the columns of `metadata` in the order of `raters`. A "kind" column selects rows."""
    if "kind" in metadata:
        metadata = metadata.filter(pl.col("kind").is_null() | (pl.col("kind") == kind.value))
    metadata = metadata.with_columns(cast_to_text(metadata["rater"]))
    ids = cast_to_text(raters).to_frame("rater")
    aligned = ids.join(metadata, on="rater", how="left", maintain_order="left")
    return aligned.drop("rater", "kind", strict=False)


def _build_quality_columns(assessment: RaterAssessment) -> dict[str, Floats]:
    quality, has_enough = assessment.quality, assessment.checked_count >= MIN_CHECKED_COUNT
    if has_enough.sum() > 1:
        clipped = quality.clip(*np.quantile(quality[has_enough], _CLIP_QUANTILES))
        quality = np.where(has_enough, quality, clipped)
    lower, upper = np.minimum(assessment.lower, quality), np.maximum(assessment.upper, quality)
    return {"quality": quality, "lower": lower, "upper": upper}


def _format_flags(
    assessment: RaterAssessment, copy_group: Integers, is_fast: pl.Series | None
) -> pl.Expr:
    has_enough = assessment.checked_count >= MIN_CHECKED_COUNT
    flags = {name: is_set & has_enough for name, is_set in assessment.flags.items()}
    flags["near-copy"] = copy_group > 0
    if is_fast is not None:
        flags["fast"] = is_fast.fill_null(False).to_numpy()
    names = [pl.when(pl.Series(flags[name])).then(pl.lit(name)) for name in FLAGS if name in flags]
    return pl.concat_str(names, separator=", ", ignore_nulls=True)


def _average_parameters(fitted: FittedDataset) -> dict[str, Floats]:
    """Average the method's per-rater parameters over target groups, weighted by label count."""
    sums: dict[str, Floats] = {}
    for group, fit in zip(fitted.dataset.groups, fitted.fits, strict=True):
        counts = group.labels.rater_sizes
        for name, detail in fit.model.get_details().items():
            if detail.axes == ("rater",) and name != "group":
                total = sums.setdefault(name, np.zeros((2, len(fitted.dataset.codebook.raters))))
                total[:, group.raters] += counts * detail.values, counts
    return {name: total / np.maximum(counts, 1) for name, (total, counts) in sums.items()}
