"""The agreement table: the overall statistics, then those of each target."""

import numpy as np
import polars as pl

from consensio.analysis.agreement.estimates import Estimates
from consensio.analysis.agreement.notes import build_notes
from consensio.analysis.agreement.ratings import Ratings
from consensio.analysis.agreement.statistics import compute_statistics
from consensio.data.dataset import Dataset
from consensio.tables.kinds import collect_targets, concat_kinds, split_dataset


def build_agreement_table(dataset: Dataset) -> pl.DataFrame:
    """Return [kind], [target], statistic, value, lower, upper and note.

    Overall rows have a null target, and pool the targets of one kind.
    """
    tables = {label_type.kind: _build_table(part) for label_type, part in split_dataset(dataset)}
    table = concat_kinds(tables, add_kind=True).sort("target", maintain_order=True)
    if (targets := dataset.codebook.targets) is None:
        return table.filter(target=0).drop("target")
    return table.with_columns(target=targets.extend_constant(None, 1).gather(table["target"]))


def _build_table(dataset: Dataset) -> pl.DataFrame:
    ratings = Ratings.from_dataset(dataset)
    table = stack_statistics(ratings, compute_statistics(dataset, ratings))
    codes = np.append(collect_targets(dataset).astype(np.int64), -1)
    return table.with_columns(target=codes[table["target"].to_numpy()])


def stack_statistics(ratings: Ratings, statistics: dict[str, Estimates]) -> pl.DataFrame:
    """Return the applicable rows. "target" is an index, which is `n_targets` in overall rows."""
    notes, target = build_notes(ratings, statistics), np.arange(ratings.n_targets + 1)
    table = pl.concat(
        pl.DataFrame({"target": target, "statistic": name, **values._asdict(), "note": notes[name]})
        for name, values in statistics.items()
    )
    has_interval = (pl.col("value") + pl.col("lower") + pl.col("upper")).is_not_nan()
    return (
        table.filter("is_applicable")
        .drop("is_applicable")
        .with_columns(
            pl.col("value").fill_nan(None), pl.when(has_interval).then(pl.col("lower", "upper"))
        )
    )
