"""Allocate a label budget so that it removes the most uncertainty.

Uncertainty is assumed to fall like a variance: adding m labels to n leaves n / (n + m) of it. A
unit's t-th label therefore gains uncertainty * n / (t * (t - 1)), which decreases in t, so the
optimal allocation includes exactly the labels whose gain exceeds some threshold.
"""

import numpy as np

from consensio.core.arrays import Floats, Integers

# The current labels say little about the gain of labels beyond this count.
MAX_NEW_LABEL_COUNT = 100
_BISECTION_COUNT = 60  # locates the threshold to float precision


def allocate_labels(
    uncertainty: Floats, n_labels: Integers, budget: int
) -> tuple[Integers, Integers]:
    """Return the indices of the units that get labels, by descending gain, and their counts."""
    budget = min(budget, MAX_NEW_LABEL_COUNT * len(uncertainty))
    order = np.argsort(-uncertainty / (n_labels + 1), kind="stable")[:budget]
    if not len(order):
        return order, order
    n_labels = n_labels[order]
    weight = uncertainty[order] * n_labels

    def count_labels(log_threshold: float) -> Integers:
        total = 0.5 + np.sqrt(0.25 + weight / np.exp(log_threshold))
        return np.asarray(np.clip(total - n_labels, 0, MAX_NEW_LABEL_COUNT), np.int64)

    lower = np.log(weight.min()) - 2 * np.log(n_labels.max() + MAX_NEW_LABEL_COUNT)
    upper = np.log(weight.max())
    for _ in range(_BISECTION_COUNT):
        middle = (lower + upper) / 2
        lower, upper = (middle, upper) if count_labels(middle).sum() > budget else (lower, middle)
    n_more = count_labels(upper)
    n_marginal = count_labels(lower) - n_more
    n_more += n_marginal * (n_marginal.cumsum() <= budget - n_more.sum())
    return order[n_more > 0], n_more[n_more > 0]
