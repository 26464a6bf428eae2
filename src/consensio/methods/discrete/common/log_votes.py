"""Scoring for models in which each label adds log odds to its class."""

import numpy as np

from consensio.core.arrays import Codes, Floats
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.labels import Labels
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.confusion import normalize_counts
from consensio.methods.discrete.common.votes import compute_vote_shares
from consensio.numerics.jit import kernel
from consensio.numerics.segments import gather_values

Weight = Floats | float  # per label; 1 unless an ensemble discounts the label


def compute_tempered_prior(counts: Floats) -> Floats:
    """Return log class frequencies of the (targets, classes) `counts`, tempered by their entropy.

    Without tempering, the most frequent class absorbs the others. With many classes the prior is
    uniform, because a unit's unlisted classes must all score 0.
    """
    if not 1 < counts.shape[1] <= MAX_DENSE_CLASS_COUNT:
        return np.zeros(counts.shape)
    shares = normalize_counts(counts + 1)
    entropy = -np.sum(shares * np.log(shares), axis=1, keepdims=True) / np.log(shares.shape[1])
    return np.asarray((1 - entropy) * np.log(shares))


def compute_vote_prior(labels: Labels) -> Floats:
    """Return the (targets, classes) tempered log prior of the vote shares."""
    return compute_tempered_prior(
        labels.sum_blocks(lambda block: slots.sum_by_class(block, compute_vote_shares(block).mass))
    )


def sum_votes(
    block: Block, votes: Floats, weight: Weight, log_prior: Floats, indices: Codes | None = None
) -> Floats:
    """Return the (slots,) sums of `log_prior` and the weighted `votes`.

    A label's vote is `votes[label]`, or `votes[indices[label]]` if `indices` is given.
    """
    scores = slots.gather_by_class(block, log_prior)
    slot, vote_indices = block.candidates.slot, block.rater[:0] if indices is None else indices
    _add_votes(slot, votes, vote_indices, np.broadcast_to(weight, len(slot)), scores)
    return scores


def build_posterior(block: Block, scores: Floats) -> CategoricalPosterior:
    return CategoricalPosterior.from_candidates(block, slots.compute_probabilities(block, scores))


def compute_correct_probabilities(block: Block, scores: Floats) -> tuple[Floats, float]:
    """Return the (labels,) probabilities of being correct, given gold, and the log normalizer."""
    mass, log_total = slots.compute_softmax(block.candidates.starts, block.n_classes, scores)
    correct = gather_values(mass, block.candidates.slot)
    if len(block.gold_units):
        starts, classes, _ = block.candidates
        gold = slots.repeat_per_slot(block, block.gold_classes)
        gold_starts = np.append(0, np.diff(starts)[block.gold_units].cumsum()).astype(np.uint32)
        unconstrained = slots.compute_softmax(gold_starts, block.n_classes, scores[gold >= 0])[1]
        log_total += scores[classes == gold].sum() - unconstrained
        gold = block.repeat_per_label(block.gold_classes)
        correct = np.where(gold < 0, correct, gold == block.value)
    return correct, log_total


@kernel
def _add_votes(slot: Codes, votes: Floats, indices: Codes, weight: Floats, scores: Floats) -> None:
    """Add each label's weighted vote to the (slots,) `scores`. `indices` may be empty."""
    for label in range(len(slot)):
        index = indices[label] if len(indices) else np.uint32(label)
        scores[slot[label]] += votes[index] * weight[label]
