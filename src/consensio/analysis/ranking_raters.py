"""The table of a ranking's raters: discrimination, position bias, flips and flags."""

import numpy as np
import polars as pl
from scipy.special import logit

from consensio.analysis.ranking import FittedRanking
from consensio.core.arrays import Floats
from consensio.methods.pairwise.comparisons import LEFT, RIGHT, TIE, Comparisons
from consensio.methods.pairwise.raters import LEFT_RATES

_MIN_FLAG_PROBABILITY = 0.9


def build_rater_table(fitted: FittedRanking) -> pl.DataFrame:
    """Return a row for each rater. Comparisons without a rater share a row with a null id."""
    data, ids, raters = fitted.dataset.comparisons, fitted.dataset.raters, fitted.model.raters
    attention, missing = raters.types[:, 0], np.full(data.n_raters, np.nan)
    # Posterior means over the rater's type. An inattentive rater has no discrimination.
    discrimination = attention * raters.effects.discrimination
    bias = attention * (fitted.model.coefficients[-1] + raters.effects.bias)
    bias += np.sum(raters.types[:, 1:] * logit(LEFT_RATES), axis=1)
    return pl.DataFrame(
        {
            "rater": pl.Series([None], dtype=pl.String) if ids is None else ids,
            "n_comparisons": np.bincount(data.rater, minlength=data.n_raters),
            "discrimination": discrimination if fitted.method == "auto" else missing,
            "position_bias": bias if raters.has_sides else missing,
            "flip_rate": _compute_flip_rates(data) if _has_both_sides(data) else missing,
            "flags": flag_raters(raters.types),
        },
        nan_to_null=True,
    )


def flag_raters(types: Floats) -> pl.Series:
    """Return "random", "one-sided" or "" for each row of `RaterModel.types`."""
    flags = np.where(types[:, 1] > types[:, 2:].sum(axis=1), "random", "one-sided")
    return pl.Series(np.where(1 - types[:, 0] > _MIN_FLAG_PROBABILITY, flags, ""))


def _has_both_sides(data: Comparisons) -> bool:
    """If the input lists the winner first, a swapped order is always a different verdict."""
    return data.has_sides and LEFT in data.outcome and RIGHT in data.outcome


def _compute_flip_rates(data: Comparisons) -> Floats:
    """Return each rater's mean, over items and pairs, of the disagreement between both orders."""
    is_swapped = data.left > data.right
    rows = pl.LazyFrame(
        {
            "rater": data.rater,
            "item": np.zeros_like(data.rater) if data.item is None else data.item,
            "low": np.minimum(data.left, data.right),
            "high": np.maximum(data.left, data.right),
            "verdict": np.where(is_swapped, -data.outcome, data.outcome),
        }
    )
    keys = ["rater", "item", "low", "high"]
    counts = {str(v): (pl.col("verdict") == v).cast(pl.Float64) for v in (LEFT, TIE, RIGHT)}
    first, second = (
        rows.filter(pl.Series(mask)).select(*keys, **counts).group_by(keys).mean()
        for mask in (~is_swapped, is_swapped)
    )
    agreement = pl.sum_horizontal(pl.col(name) * pl.col(f"{name}_right") for name in counts)
    flips = first.join(second, keys).select("rater", rate=1 - agreement).sort(pl.all()).collect()
    rater, rate = flips["rater"].to_numpy(), flips["rate"].to_numpy()
    with np.errstate(invalid="ignore"):  # NaN for a rater without swapped pairs
        return np.asarray(
            np.bincount(rater, rate, data.n_raters) / np.bincount(rater, minlength=data.n_raters)
        )
