"""Select and compute the statistics for each label type."""

from collections.abc import Callable, Iterator

import numpy as np

from consensio.analysis.agreement import coefficients, cohen, intraclass
from consensio.analysis.agreement.crossed import CrossedRatings
from consensio.analysis.agreement.estimates import Estimates
from consensio.analysis.agreement.linearization import linearize_mean
from consensio.analysis.agreement.marginals import ClassRanges, Marginals, compute_class_scores
from consensio.analysis.agreement.ratings import Ratings
from consensio.core.arrays import Floats
from consensio.data.dataset import Dataset
from consensio.label_types import Categorical, Continuous, LabelType

RAW_AGREEMENT, KRIPPENDORFF_ALPHA, FLEISS_KAPPA = (
    "raw_agreement",
    "krippendorff_alpha",
    "fleiss_kappa",
)
COHEN_KAPPA, RATIO_ALPHA = "cohen_kappa", "krippendorff_alpha_ratio"
_Statistics = Iterator[tuple[str, Estimates]]


def compute_statistics(dataset: Dataset, ratings: Ratings) -> dict[str, Estimates]:
    """Return the statistics by name, for a dataset of one kind and its `ratings`."""
    paired = ratings.select_units(ratings.is_paired)
    crossed = CrossedRatings.from_ratings(paired, dataset.codebook.raters.is_not_null().to_numpy())
    compute = _STATISTICS[type(dataset.groups[0].label_type)]
    with np.errstate(divide="ignore", invalid="ignore"):  # Undefined values become NaN.
        return dict(compute(dataset, ratings, paired, crossed))


def compute_pair_statistics(dataset: Dataset, pairs: Ratings) -> dict[str, Estimates]:
    """Return the statistics by name, where each target of `pairs` is one pair of raters."""
    compute = _PAIR_STATISTICS[type(dataset.groups[0].label_type)]
    with np.errstate(divide="ignore", invalid="ignore"):
        return dict(compute(dataset, pairs))


def _compute_continuous_pairs(dataset: Dataset, pairs: Ratings) -> _Statistics:
    yield from _compute_continuous_alphas(pairs)
    rater_index = np.add.outer(2 * pairs.target, [0, 1]).astype(np.uint32).ravel()
    iccs = intraclass.compute_two_way_iccs(CrossedRatings(pairs, rater_index), pairs.value)
    yield from ((name, icc) for name, icc in iccs if not name.endswith("_mean"))


def _compute_categorical_pairs(dataset: Dataset, pairs: Ratings) -> _Statistics:
    observed = linearize_mean(pairs, pairs.mismatch, pairs.is_paired)
    yield RAW_AGREEMENT, coefficients.compute_raw_agreement(pairs, observed)
    yield KRIPPENDORFF_ALPHA, _compute_class_alpha(dataset, pairs, Marginals.from_ratings(pairs))
    yield from _compute_cohen_kappas(dataset, pairs, compute_class_scores(dataset))


def _compute_continuous_alphas(paired: Ratings) -> _Statistics:
    yield KRIPPENDORFF_ALPHA, coefficients.compute_interval_alpha(paired)
    yield RATIO_ALPHA, coefficients.compute_ratio_alpha(paired)


def _compute_class_alpha(dataset: Dataset, ratings: Ratings, marginals: Marginals) -> Estimates:
    if dataset.groups[0].label_type.is_ordinal:
        return coefficients.compute_ordinal_alpha(ratings, marginals)
    return coefficients.compute_nominal_alpha(ratings, marginals)


def _compute_cohen_kappas(dataset: Dataset, pairs: Ratings, grades: Floats) -> _Statistics:
    shares = cohen.RaterShares.from_ratings(pairs)
    yield COHEN_KAPPA, cohen.compute_cohen_kappa(pairs, shares)
    if dataset.groups[0].label_type.is_ordinal:
        scores = pairs.rescale_scores(pairs.get_scores(grades))
        yield "cohen_kappa_linear", cohen.compute_linear_kappa(pairs, scores, shares)
        yield "cohen_kappa_quadratic", cohen.compute_quadratic_kappa(pairs, scores)


def _compute_continuous(
    dataset: Dataset, ratings: Ratings, paired: Ratings, crossed: CrossedRatings
) -> _Statistics:
    yield from _compute_continuous_alphas(paired)
    yield from intraclass.compute_one_way_iccs(paired, paired.value)
    yield from intraclass.compute_two_way_iccs(crossed, crossed.ratings.value)


def _compute_categorical(
    dataset: Dataset, ratings: Ratings, paired: Ratings, crossed: CrossedRatings
) -> _Statistics:
    is_ordinal, grades = dataset.groups[0].label_type.is_ordinal, compute_class_scores(dataset)
    marginals, ranges = Marginals.from_ratings(ratings), ClassRanges.from_dataset(dataset, grades)
    observed = linearize_mean(ratings, ratings.mismatch, ratings.is_paired)
    chance = coefficients.compute_chance_mismatch(ratings, marginals, np.ones(len(ratings.size)))
    yield RAW_AGREEMENT, coefficients.compute_raw_agreement(ratings, observed)
    yield KRIPPENDORFF_ALPHA, _compute_class_alpha(dataset, ratings, marginals)
    yield FLEISS_KAPPA, coefficients.compute_fleiss_kappa(ratings, observed, chance)
    pairs = crossed.ratings.select_units(crossed.ratings.size == 2)
    yield from _compute_cohen_kappas(dataset, pairs, grades)
    if not is_ordinal:
        yield "gwet_ac1", coefficients.compute_gwet_ac1(ratings, observed, chance, ranges)
        return
    scores = ratings.get_scores(grades)
    yield "gwet_ac2", coefficients.compute_gwet_ac2(ratings, scores, chance, ranges)
    yield from intraclass.compute_one_way_iccs(paired, paired.get_scores(grades))
    yield from intraclass.compute_two_way_iccs(crossed, crossed.ratings.get_scores(grades))


_STATISTICS: dict[
    type[LabelType], Callable[[Dataset, Ratings, Ratings, CrossedRatings], _Statistics]
] = {Categorical: _compute_categorical, Continuous: _compute_continuous}
_PAIR_STATISTICS: dict[type[LabelType], Callable[[Dataset, Ratings], _Statistics]] = {
    Categorical: _compute_categorical_pairs,
    Continuous: _compute_continuous_pairs,
}
