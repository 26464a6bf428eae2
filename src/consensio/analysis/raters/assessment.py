"""The result of assessing raters, and the thresholds that all label types share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.data.dataset import Dataset

FLAGS = ("random", "constant", "adversarial", "weak", "harsh", "lenient", "near-copy", "fast")
MIN_CHECKED_COUNT = 10  # With fewer checked labels, only "near-copy" and "fast" are possible.
Z_THRESHOLD = 2.6  # in standard errors; a one-sided false positive rate of about 1 in 200
# A rater with a significant skill of this share of the median skill is never flagged as random.
MIN_RELATIVE_SKILL = 0.25
PRIOR_COUNT = 2  # Each rater's estimates are shrunk by this many average pseudo-labels.


class RaterAssessment(NamedTuple):
    """Each array has shape (raters,)."""

    quality: Floats
    lower: Floats
    upper: Floats
    checked_count: Floats  # labels on units that have gold or another rater's label
    columns: dict[str, Floats]  # specific to the label type
    flags: dict[str, Mask]


def divide_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    """Return the quotient, or 0 where `denominator` is not positive."""
    zeros = np.zeros(np.shape(numerator))
    return np.asarray(np.divide(numerator, denominator, out=zeros, where=denominator > 0))


def sum_over_groups(dataset: Dataset, parts: Sequence[Floats | Integers]) -> Floats:
    """Sum one (..., raters of the group) array per target group into (..., all raters)."""
    total = np.zeros((*parts[0].shape[:-1], len(dataset.codebook.raters)))
    for group, part in zip(dataset.groups, parts, strict=True):
        total[..., group.raters] += part
    return total


def count_rater_labels(dataset: Dataset) -> Floats:
    return sum_over_groups(dataset, [group.labels.rater_sizes for group in dataset.groups])
