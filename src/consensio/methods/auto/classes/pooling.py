"""Combine the members' scores into the answer and its probabilities.

The more the raters' errors are shared, the more the pooled members are tempered, and the more
probability each class passes to the classes that it is confused with. Softening never changes the
answer, which is chosen from the untempered members.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import add_statistics
from consensio.engine.labels import Labels
from consensio.methods.auto.classes.dependence import Scores
from consensio.methods.auto.classes.members import Member, MemberFit, SmoothedVotes
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.confusion import normalize_counts
from consensio.numerics.segments import sum_segments

# Shared errors inflate the most common class, so its share to this power is divided out.
BALANCE_EXPONENT = 0.2
# Each is multiplied by the strength of the dependence. A crowd misses a grade more often.
TEMPERING, NOMINAL_BLUR, ORDINAL_BLUR = 0.55, 0.4, 1.0
# The answer for grades is the posterior median, among those with this share of the top probability.
_MIN_MEDIAN_RATIO = 1 / 3
_NEGLIGIBLE_WEIGHT = 1e-12


@dataclass(frozen=True)
class Pooling:
    answer_weight: float  # of the pooled average beside the independent one, in the answer
    confidence_weight: float  # likewise, in the probabilities
    temperature: float  # the exponent of the pooled members' probabilities
    blur_weight: float
    balance: Floats  # (targets, classes) factors
    blur: Floats | None  # (answer, label). With many classes, a unit's own votes replace it.
    uses_median: bool

    @classmethod
    def fit(cls, labels: Labels, weights: object, fit: MemberFit) -> Self:
        class_count, dependence = labels.n_classes, fit.dependence
        shares, confusions = labels.sum_blocks(_sum_confusions, weights, fit.members, *fit.scores)
        is_ordinal = labels.is_ordered and class_count > 2
        has_blur = class_count <= MAX_DENSE_CLASS_COUNT and labels.n_raters > 1
        return cls(
            dependence.answer_weight * (labels.n_raters > 1),
            dependence.confidence_weight if fit.overlap_count else 0.0,
            1 - TEMPERING * dependence.strength,
            dependence.strength * (ORDINAL_BLUR if is_ordinal else NOMINAL_BLUR),
            # One unit of every class keeps the balance from favouring one that no rater chose.
            normalize_counts(shares + 1) ** -(BALANCE_EXPONENT * (labels.n_raters > 1)),
            normalize_counts(confusions + np.eye(class_count) + 1 / class_count)
            if has_blur
            else None,
            is_ordinal and has_blur and fit.overlap_count > 0,
        )

    def pool_scores(
        self, block: Block, weight: Floats, members: Sequence[Member], *scores: Scores
    ) -> Floats:
        """Return the (slots,) probabilities, given the scores of each of the `members`."""
        chunks = _iter_chunks(block, weight, scores)
        return np.concatenate([self._pool_chunk(members, *chunk) for chunk in chunks])

    def _pool_chunk(
        self, members: Sequence[Member], block: Block, weight: Floats, scores: Sequence[Scores]
    ) -> Floats:
        independent = _average_members(
            block, members, scores, [m.independent_weight for m in members]
        )
        probability = decision_scores = independent
        pooled_weights = [member.pooled_weight for member in members]
        if self.answer_weight:
            pooled = self._apply_balance(
                block, _average_members(block, members, scores, pooled_weights)
            )
            decision_scores = independent + self.answer_weight * (pooled - independent)
        if self.confidence_weight:
            pooled = _average_members(block, members, scores, pooled_weights, self.temperature)
            pooled = self._apply_blur(block, weight, self._apply_balance(block, pooled))
            probability = independent + self.confidence_weight * (pooled - independent)
        top = slots.find_top_slots(block.candidates.starts, probability)
        answer = self._choose_answers(block, decision_scores, probability, top)
        probability[answer], probability[top] = probability[top], probability[answer]
        return probability

    def _choose_answers(
        self, block: Block, decision_scores: Floats, probability: Floats, top: Codes
    ) -> Codes:
        if self.uses_median:
            grades = np.arange(block.n_classes)
            table, distance = (
                decision_scores.reshape(block.n_units, -1),
                np.abs(grades[:, None] - grades),
            )
            is_likely = probability >= _MIN_MEDIAN_RATIO * slots.repeat_per_slot(
                block, probability[top]
            )
            decision_scores = np.where(
                is_likely, -np.einsum("uk,kl->ul", table, distance).ravel(), -np.inf
            )
        return slots.find_top_slots(block.candidates.starts, decision_scores)

    def _apply_balance(self, block: Block, probability: Floats) -> Floats:
        """Redistribute the probability that the listed classes have between them."""
        starts = block.candidates.starts
        balanced = probability * slots.gather_by_class(block, self.balance)
        ratio = sum_segments(starts, probability) / sum_segments(starts, balanced)
        return np.asarray(balanced * slots.repeat_per_slot(block, ratio))

    def _apply_blur(self, block: Block, weight: Floats, probability: Floats) -> Floats:
        if self.blur is None:
            blurred = SmoothedVotes().compute_mixtures(block, weight)
        else:
            table = probability.reshape(block.n_units, -1)
            blurred = np.einsum("uk,kl->ul", table, self.blur).ravel()
        return np.asarray(probability + self.blur_weight * (blurred - probability))


def _average_members(
    block: Block,
    members: Sequence[Member],
    scores: Sequence[Scores],
    weights: Sequence[float],
    temperature: float = 1.0,
) -> Floats:
    """Return the weighted mean of the members' (slots,) probabilities."""
    total = np.zeros(len(scores[0]))
    for member, values, weight in zip(
        members, scores, np.divide(weights, sum(weights)), strict=True
    ):
        if weight < _NEGLIGIBLE_WEIGHT:
            continue
        if not member.is_mixture:
            values = slots.compute_probabilities(
                block, np.multiply(values, temperature, dtype=np.float64)
            )
        total += np.multiply(values, weight, dtype=np.float64)
    return total


def _iter_chunks(
    block: Block, weight: Floats, scores: Sequence[Scores]
) -> Iterator[tuple[Block, Floats, Sequence[Scores]]]:
    """Split the work into chunks whose temporaries stay in the cache."""
    if block.n_classes > MAX_DENSE_CLASS_COUNT:  # Each chunk would sort its candidates again.
        yield block, weight, scores
        return
    for chunk, units, labels in block.iter_chunks():
        part = slice(*block.candidates.starts[[units.start, units.stop]])
        yield chunk, weight[labels], [array[part] for array in scores]


def _sum_confusions(
    block: Block, weight: Floats, members: Sequence[Member], *scores: Scores
) -> tuple[Floats, Floats]:
    """Return the pooled (targets, classes) sums, and the (answer, label) sums of the votes."""

    def sum_chunk(chunk: Block, weight: Floats, scores: Sequence[Scores]) -> tuple[Floats, Floats]:
        pooled = _average_members(
            chunk, members, scores, [member.pooled_weight for member in members]
        )
        confusions = np.zeros((0, 0))
        if block.n_classes <= MAX_DENSE_CLASS_COUNT:
            votes = SmoothedVotes().compute_mixtures(chunk, weight)
            tables = (array.reshape(chunk.n_units, -1) for array in (pooled, votes))
            confusions = np.einsum("uk,ul->kl", *tables)
        return slots.sum_by_class(chunk, pooled), confusions

    chunks = _iter_chunks(block, weight, scores)
    return reduce(add_statistics, (sum_chunk(*chunk) for chunk in chunks))
