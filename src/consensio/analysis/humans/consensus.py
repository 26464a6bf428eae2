"""The consensus of the humans. It does not depend on the labels of any other rater."""

import numpy as np
import polars as pl

from consensio.core.kinds import Kind


def compute_consensus(labels: pl.DataFrame, kind: Kind, rng: np.random.Generator) -> pl.DataFrame:
    """Return unit, value and is_tied, sorted, from the unit and value of the humans' `labels`.

    The value is the mode of classes, the median of grades or the mean of numbers. A tie is broken
    uniformly at random: a fixed rule would favour a class, and dropping ties would leave only the
    easy units as gold.
    """
    value = pl.col("value")
    if kind is Kind.CONTINUOUS:
        return labels.group_by("unit").agg(value.mean(), is_tied=False).sort("unit")
    if kind is Kind.ORDINAL:
        offset = 2 * pl.int_range(pl.len()).cast(pl.Int64) - pl.len().cast(pl.Int64) + 1
        candidates = labels.sort("unit", "value").filter((offset.abs() <= 1).over("unit"))
    else:
        counts = labels.group_by("unit", "value").len()
        candidates = counts.filter(pl.col("len") == pl.col("len").max().over("unit"))
    candidates = candidates.select("unit", "value").unique().sort("unit", "value")
    return (
        candidates.with_columns(priority=rng.random(len(candidates)))
        .group_by("unit")
        .agg(value.get(pl.col("priority").arg_max()), is_tied=pl.len() > 1)
        .sort("unit")
    )


def collapse_repeats(labels: pl.DataFrame, kind: Kind, rng: np.random.Generator) -> pl.DataFrame:
    """Reduce the sorted `labels` to one for each unit and rater: the consensus of the repeats."""
    is_first = labels.select(pl.any_horizontal(pl.col("unit", "rater").diff() != 0)).to_series()
    if (is_first := is_first.fill_null(True)).all():
        return labels
    consensus = compute_consensus(labels.with_columns(unit=is_first.cum_sum()), kind, rng)
    return labels.filter(is_first).with_columns(consensus["value"])
