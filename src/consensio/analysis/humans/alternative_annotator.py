"""The alternative annotator test (Calderon, Reichart and Dror, 2025)."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import digamma, stdtr

from consensio.core.kinds import Kind
from consensio.data.dataset import TargetGroup

MIN_UNIT_COUNT = 30
_FALSE_DISCOVERY_RATE = 0.05
_MIN_WINNING_RATE = 0.5
_RELATIVE_TOLERANCE = 1e-12  # Rounding errors must not decide a tie between numbers.


def count_wins(group: TargetGroup, humans: pl.DataFrame, judges: pl.DataFrame) -> pl.DataFrame:
    """Return judge, human, and their counts of shared units and of wins. A tie is a win for both.

    `humans` and `judges` have the unit, rater and value of the labels of `group`.
    """
    human_value, judge_value = pl.col("value"), pl.col("value_judge")
    left = humans.lazy().with_columns(n_others=pl.len().over("unit") - 1)
    left, right = left.filter(pl.col("n_others") > 0), judges.lazy()
    if group.label_type.kind is Kind.NOMINAL:
        votes = left.group_by("unit", "value").agg(votes=pl.len().cast(pl.Int64))
        left = left.join(votes, ["unit", "value"])
        right = right.join(votes, ["unit", "value"], how="left")
        judge_matches = pl.col("votes_judge").fill_null(0) - (human_value == judge_value)
        margin, tolerance = judge_matches - (pl.col("votes") - 1), pl.lit(0)
    else:
        number = _decode_numbers(group)
        left = left.with_columns(number).with_columns(total=human_value.sum().over("unit"))
        right = right.with_columns(number)
        # The value nearer to the others' mean has the lower root mean squared difference from them.
        mean = (pl.col("total") - human_value) / pl.col("n_others")
        margin = (human_value - mean).abs() - (judge_value - mean).abs()
        tolerance = _RELATIVE_TOLERANCE * (human_value.abs() + judge_value.abs())
    return (
        left.join(right, "unit", suffix="_judge")
        .group_by(judge="rater_judge", human="rater")
        .agg(
            n_units=pl.len().cast(pl.Int64),
            judge_wins=(margin >= -tolerance).cast(pl.Int64).sum(),
            human_wins=(margin <= tolerance).cast(pl.Int64).sum(),
        )
        .collect()
    )


def _decode_numbers(group: TargetGroup) -> pl.Expr:
    """Return "value" as a number. A grade that is not a number is its rank on the scale."""
    if not group.label_type.has_classes:
        return pl.col("value")
    numbers = group.label_type.classes.cast(pl.String).cast(pl.Float64, strict=False)
    if not numbers.is_finite().fill_null(False).all():
        numbers = pl.Series(group.classes, dtype=pl.Float64)
    return pl.lit(numbers).gather(pl.col("value")).alias("value")


def evaluate_judges(win_counts: Sequence[pl.DataFrame], epsilon: float) -> pl.DataFrame:
    """Return judge, winning_rate, advantage_probability and can_replace for each testable judge.

    `win_counts` has the result of `count_wins` for each target group. All enter one test.
    """
    pairs = pl.concat(win_counts).group_by("judge", "human").sum().sort("judge", "human")
    pairs = pairs.filter(pl.col("n_units") >= MIN_UNIT_COUNT)
    n_units, judge_wins, human_wins = pairs.drop("judge", "human").to_numpy().T
    # Every unit has a winner, and its difference of wins is 0 if it has two, and otherwise 1 or -1.
    mean = (human_wins - judge_wins) / n_units
    variance = (2 * n_units - human_wins - judge_wins) / n_units - mean**2
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (mean - epsilon) / np.sqrt(variance / (n_units - 1))
    p_values = np.nan_to_num(stdtr(n_units - 1, statistic), nan=1)

    # The Benjamini-Yekutieli procedure, over the humans of each judge.
    n_humans = pairs.select(pl.len().over("judge")).to_series().to_numpy().astype(float)
    step = _FALSE_DISCOVERY_RATE / n_humans / (digamma(n_humans + 1) + np.euler_gamma)
    rank = pl.col("p_value").rank("ordinal")
    n_rejected = (rank * (pl.col("p_value") <= rank * pl.col("step"))).max()
    return (
        pairs.with_columns(p_value=p_values, step=step)
        .group_by("judge", maintain_order=True)
        .agg(
            winning_rate=n_rejected / pl.len(),
            advantage_probability=(pl.col("judge_wins") / pl.col("n_units")).mean(),
        )
        .with_columns(can_replace=pl.col("winning_rate") >= _MIN_WINNING_RATE)
    )
