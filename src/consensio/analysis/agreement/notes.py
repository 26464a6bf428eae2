"""The "note" column, which explains missing and misleading values."""

import numpy as np
import polars as pl

from consensio.analysis.agreement.estimates import Estimates
from consensio.analysis.agreement.ratings import Ratings
from consensio.analysis.agreement.statistics import (
    COHEN_KAPPA,
    FLEISS_KAPPA,
    KRIPPENDORFF_ALPHA,
    RAW_AGREEMENT,
)
from consensio.core.arrays import Mask

HIGH_AGREEMENT, LOW_ALPHA = 0.7, 0.3
MIN_ITEM_COUNT = 30

_UNPAIRED = "No item has two labels, so there is nothing to compare. Have some items rated twice."
_CONSTANT = (
    "Everyone gave the same answer, so agreement cannot be told from chance. "
    "Add items on which the answer differs."
)
_ONE_ITEM = "Only one item has two labels, which is too little to judge by."
_ALL_UNDEFINED = "Undefined on every target to which it applies."
_SAME_MEANS = "The items differ too little in their mean score for this to be defined."
_PARADOX = (
    "Raw agreement is high but alpha is low, because one class is so common that raters would "
    "mostly agree by chance. They agree little on which items belong to the rarer classes."
)
_NO_INTERVAL = "The labels vary too little to give an interval."
_FEW_ITEMS = f"Fewer than {MIN_ITEM_COUNT} items have two labels, so the intervals are rough."
_PARTIAL = "Leaves out the targets on which it is undefined, does not apply or rests on one item."


def build_notes(ratings: Ratings, statistics: dict[str, Estimates]) -> dict[str, pl.Series]:
    """Return for each statistic the first applicable note, per target and overall."""
    n_paired = np.append(ratings.n_paired, ratings.n_paired.max())
    n_items = np.append(
        ratings.n_paired, np.count_nonzero(np.bincount(ratings.item[ratings.is_paired]))
    )
    alpha, is_overall = (
        statistics[KRIPPENDORFF_ALPHA].value,
        np.arange(len(n_items)) == ratings.n_targets,
    )
    is_paradox = np.zeros(len(alpha), bool)
    if RAW_AGREEMENT in statistics:
        # On grades, a few large errors can also lower alpha, but not kappa.
        kappa = statistics[FLEISS_KAPPA if FLEISS_KAPPA in statistics else COHEN_KAPPA]
        corrected = np.maximum(alpha, kappa.value)
        is_paradox = (statistics[RAW_AGREEMENT].value >= HIGH_AGREEMENT) & (corrected < LOW_ALPHA)
        is_paradox[-1] &= is_paradox[:-1].any()  # Otherwise a constant target is the cause.

    def choose_notes(name: str, estimates: Estimates) -> pl.Series:
        is_undefined = np.isnan(estimates.value)
        is_excluded = (
            is_undefined | ~estimates.is_applicable | ((n_paired == 1) & (name != RAW_AGREEMENT))
        )
        return _select_first(
            {
                _UNPAIRED: n_paired == 0,
                _CONSTANT: np.isnan(alpha),
                _ONE_ITEM: n_paired == 1,
                _ALL_UNDEFINED: is_undefined & is_overall,
                _SAME_MEANS: is_undefined,
                _PARADOX: is_paradox & (name == KRIPPENDORFF_ALPHA),
                _NO_INTERVAL: np.isnan(estimates.lower + estimates.upper),
                _PARTIAL: is_overall & is_excluded[:-1].any(),
                _FEW_ITEMS: (n_items < MIN_ITEM_COUNT) & (name == KRIPPENDORFF_ALPHA),
            }
        )

    return {name: choose_notes(name, estimates) for name, estimates in statistics.items()}


def _select_first(cases: dict[str, Mask]) -> pl.Series:
    index = np.select(list(cases.values()), list(range(len(cases))), len(cases))
    return pl.Series([*cases, None]).gather(index)
