"""A prior on a unit's class, derived from which raters were assigned to it.

Teams that work on different topics see different class shares, and a source that either votes for
one class or abstains informs only by its presence. A model that assumes random assignment takes
both for rater biases. So each rater gets the class shares of the *other* raters' votes on
their units, relative to the overall shares and shrunk by the variance among raters.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.method import take_rows
from consensio.methods.continuous.common.products import scatter_add_rows
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.confusion import normalize_counts
from consensio.numerics.jit import kernel

_MAX_TABLE_SIZE = 5_000_000  # raters times classes
_PRIOR_LABEL_COUNT = 100  # of raters who do not differ in their class shares
_MIN_ONE_SIDED_LABEL_COUNT = 5
_MIN_RATIO = 0.05
# A prior whose typical log ratio is below this changes no answer, and is not kept.
_NEGLIGIBLE_LOG_RATIO = 0.1


@dataclass(frozen=True)
class AssignmentPrior:
    log_ratio: Floats  # (raters, classes) class shares on the rater's units over the overall shares
    is_one_sided: Mask  # (raters,) gives only one class

    def compute_offsets(self, block: Block, weight: Floats) -> Floats:
        """Return the (slots,) log ratios to add to the class prior.

        The raters of a unit describe the same topic, so their ratios are averaged. The presence of
        a one-sided rater is separate evidence, so it counts in full.
        """
        totals = block.repeat_per_label(block.sum_by_unit(weight))
        exponent = np.where(self.is_one_sided[block.rater], weight, weight / totals)
        starts, classes, _ = block.candidates
        offsets = np.zeros(len(classes))
        _add_log_ratios(
            block.starts, block.rater, exponent, self.log_ratio, starts, classes, offsets
        )
        return offsets

    def select_raters(self, indices: Integers) -> Self:
        log_ratio = take_rows(self.log_ratio, indices, 0)
        return replace(
            self, log_ratio=log_ratio, is_one_sided=take_rows(self.is_one_sided, indices, 0)
        )


def fit_assignment_prior(labels: Labels) -> AssignmentPrior | None:
    """Return None if the assignment appears to be random."""
    if labels.n_raters * labels.n_classes > _MAX_TABLE_SIZE or labels.n_raters < 2:
        return None
    own_counts, other_shares, by_target, exposure, squares = labels.sum_blocks(_sum_other_votes)
    count = other_shares.sum(axis=1, keepdims=True)
    # The shares to expect among the other raters, on the targets that this rater worked on.
    totals = own_counts.sum(axis=0) + 1 / labels.n_classes
    shares = totals / totals.sum()
    expected = labels.sum_blocks(
        _sum_target_shares, normalize_counts(by_target + 1 / labels.n_classes)
    )
    expected = expected + exposure[:, None] * (normalize_counts(totals - own_counts) - shares)
    deviation = other_shares - expected
    # The squared deviations of single labels, which estimate the sampling variance.
    mean_expected = expected / np.maximum(count, 1)
    scatter = squares - np.sum((2 * other_shares - expected) * mean_expected, axis=1)
    is_repeated = exposure > 1
    products = (np.sum(deviation**2, axis=1) - scatter)[is_repeated] / (exposure[is_repeated] - 1)
    between_variance = products.sum() / (exposure[is_repeated].sum() + _PRIOR_LABEL_COUNT)
    if between_variance <= 0 or scatter.sum() <= 0:
        return None
    prior_count = scatter.sum() / exposure.sum() / between_variance
    ratio = 1 + deviation / (count + prior_count) / np.maximum(mean_expected, shares / 4)
    log_ratio = np.log(np.maximum(ratio, _MIN_RATIO))
    if np.average(log_ratio**2 @ shares, weights=labels.rater_sizes) < _NEGLIGIBLE_LOG_RATIO**2:
        return None
    is_one_sided = np.count_nonzero(own_counts, axis=1) == 1
    is_one_sided &= labels.rater_sizes >= _MIN_ONE_SIDED_LABEL_COUNT
    return AssignmentPrior(log_ratio, is_one_sided)


def _sum_other_votes(block: Block) -> tuple[Floats, ...]:
    """Return sums over each rater's labels, and the (targets, classes) votes.

    They are the rater's own classes and the others' class shares, both as (raters, classes), the
    number of labels that have others, and the squared norms of the others' shares.
    """
    (starts, classes, slot), shape = block.candidates, (block.n_raters, block.n_classes)
    votes = slots.sum_by_slot(block, block.get_ones())
    own_counts, other_shares, squares = np.zeros(shape), np.zeros(shape), np.zeros(block.n_raters)
    _add_other_votes(
        block.starts, block.rater, slot, starts, classes, votes, own_counts, other_shares, squares
    )
    return (
        own_counts,
        other_shares,
        slots.sum_by_class(block, votes),
        other_shares.sum(axis=1),
        squares,
    )


def _sum_target_shares(block: Block, shares: Floats) -> Floats:
    """Return the (raters, classes) sums of the (targets, classes) `shares` over checked labels."""
    is_checked = block.repeat_per_label(block.sizes > 1).astype(float)
    target = block.repeat_per_label(block.target)
    return scatter_add_rows(block.rater, target, is_checked, shares, block.n_raters)


@kernel
def _add_other_votes(
    starts: Codes,
    rater: Codes,
    slot: Codes,
    slot_starts: Codes,
    classes: Codes,
    votes: Floats,
    own_counts: Floats,
    other_shares: Floats,
    squares: Floats,
) -> None:
    """Accumulate the sums of `_sum_other_votes` from the (slots,) `votes`."""
    for unit in range(len(starts) - 1):
        scale = 1 / max(starts[unit + 1] - starts[unit] - 1.0, 1.0)
        for label in range(starts[unit], starts[unit + 1]):
            own_counts[rater[label], classes[slot[label]]] += 1
            for candidate in range(slot_starts[unit], slot_starts[unit + 1]):
                share = (votes[candidate] - (candidate == slot[label])) * scale
                other_shares[rater[label], classes[candidate]] += share
                squares[rater[label]] += share * share


@kernel
def _add_log_ratios(
    starts: Codes,
    rater: Codes,
    exponent: Floats,
    log_ratio: Floats,
    slot_starts: Codes,
    classes: Codes,
    offsets: Floats,
) -> None:
    """Add each label's `exponent` times its rater's `log_ratio` row to the (slots,) `offsets`."""
    for unit in range(len(starts) - 1):
        for label in range(starts[unit], starts[unit + 1]):
            for candidate in range(slot_starts[unit], slot_starts[unit + 1]):
                offsets[candidate] += exponent[label] * log_ratio[rater[label], classes[candidate]]
