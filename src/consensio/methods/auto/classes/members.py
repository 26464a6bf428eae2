"""The rater models that `auto` averages, and the order in which they are fitted.

The *independent* members assume that raters err independently given the class, and are weighted by
how well they predict held-out labels. The *pooled* average adds members that allow for units on
which raters err together. Those are not identifiable from a few independent labels, so they get
weight only as far as the labels show dependence, or are numerous enough on each unit.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.engine.block import MAX_DENSE_CLASS_COUNT, Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.methods.auto.classes import dependence
from consensio.methods.auto.classes.competence import MIN_OVERLAP_COUNT, fit_competence
from consensio.methods.auto.classes.dependence import Dependence, Scores
from consensio.methods.auto.classes.ordinal import fit_ordinal
from consensio.methods.auto.classes.perception import (
    MIXTURE_PRIOR_COUNT,
    Perception,
    fit_perception,
)
from consensio.methods.auto.classes.subtypes import (
    N_SUBTYPES,
    Subtypes,
    fit_subtypes,
    split_into_subtypes,
)
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common.confusion import MAX_TABLE_SIZE, Float32s
from consensio.methods.discrete.dawid_skene import ConfusionModel
from consensio.methods.discrete.mace import MaceModel
from consensio.methods.discrete.one_coin import OneCoinModel
from consensio.methods.near_copies.pairs import RaterPairs

# Weights in the pooled average.
SUBTYPES_WEIGHT, PERCEPTION_WEIGHT, VOTES_WEIGHT = 1.5, 0.5, 0.5
_ORDINAL_WEIGHT_RANGE = 0.5, 2.0  # by its weight among the independent members
# Iterations, then prior strengths in labels. Subtypes that converge drift from their classes.
_SUBTYPES_SETTINGS, _CONFUSION_SETTINGS = (9, 3.0, 2.0), (6, 15.0)
# A held-out likelihood counts each pair of labels twice and overfits, so it is tempered.
_EVIDENCE_TEMPERATURE = 5.0
_CONFUSION_PRIOR_LOG_ODDS = -2.0  # It must predict better than the members with fewer parameters.


@dataclass(frozen=True)
class SmoothedVotes:
    def compute_mixtures(self, block: Block, weight: Floats) -> Floats:
        """Return each slot's share of its unit's votes, with a small uniform prior."""
        votes = slots.sum_by_slot(block, weight) + MIXTURE_PRIOR_COUNT / block.n_classes
        return np.asarray(
            votes / slots.repeat_per_slot(block, block.sum_by_unit(weight) + MIXTURE_PRIOR_COUNT)
        )

    def select_raters(self, indices: Integers) -> Self:
        return self


@dataclass(frozen=True)
class Member:
    model: SmoothedVotes | Perception | Subtypes | MaceModel | OneCoinModel | ConfusionModel
    pooled_weight: float
    independent_weight: float = 0.0

    @property
    def is_mixture(self) -> bool:
        """Whether its scores are shares of a unit's perceived classes, not log probabilities."""
        return isinstance(self.model, SmoothedVotes | Perception)

    def compute_scores(self, block: Block, weight: Floats, offsets: Floats | None) -> Floats:
        """Return the (slots,) scores of new units."""
        if isinstance(self.model, SmoothedVotes | Perception):
            return self.model.compute_mixtures(block, weight).ravel()
        return _add_offsets(self.model.compute_scores(block, weight), offsets)

    def select_raters(self, indices: Integers) -> Self:
        return replace(self, model=self.model.select_raters(indices))


class MemberFit(NamedTuple):
    members: tuple[Member, ...]
    scores: list[Partitioned[Scores]]  # of each member
    dependence: Dependence
    overlap_count: int  # units with two votes or more


def fit_members(
    labels: Labels,
    weights: Partitioned[Floats],
    offsets: Partitioned[Floats] | None,
    is_one_sided: Mask | bool,
    pairs: RaterPairs,
    group: Integers,
    loop: Loop,
) -> MemberFit:
    """Fit and weight the members. `group` is each rater's group of discounted near-copies, or 0."""
    competence = fit_competence(labels, weights, offsets, is_one_sided, loop)
    members = [Member(competence.model, 1.0)]
    scores = [labels.map_blocks(_compress_scores, competence.scores)]
    own_states: list[Partitioned[Float32s] | None] = [None]
    table_size = N_SUBTYPES * labels.n_raters * labels.n_classes**2
    has_tables = labels.n_classes <= MAX_DENSE_CLASS_COUNT and 2 * table_size <= MAX_TABLE_SIZE
    # Without two raters on some unit, nothing identifies a confusion matrix.
    has_tables &= labels.n_raters > 1 and competence.overlap_count >= MIN_OVERLAP_COUNT
    prior_counts, prior_log_odds = (max(competence.prior_count, 2),), [0.0]
    overlap_count = competence.overlap_count
    del competence
    is_ordinal = has_tables and labels.is_ordered and labels.n_classes > 2
    if is_ordinal:
        members.append(Member(fit_ordinal(labels, weights, offsets, loop), 0.0))
        scores.append(labels.map_blocks(_score_member, members[-1], weights, offsets))
        own_states.append(None)
        prior_log_odds.append(0.0)
    if has_tables:
        # Likelihood barely tells adjacent grades apart, so the start decides what a class means.
        states = labels.map_blocks(_compute_states, scores[-1])
        arguments = "confusion", *_CONFUSION_SETTINGS, *prior_counts
        model = fit_subtypes(labels, weights, offsets, states, loop, *arguments)
        members.append(Member(model, 0.0))
        scores.append(labels.map_blocks(_score_subtypes, model, weights, states, offsets))
        own_states.append(states)
        prior_log_odds.append(_CONFUSION_PRIOR_LOG_ODDS)

    evaluations = [
        dependence.evaluate_held_out(labels, weights, group, member.model, member_scores, states)
        for member, member_scores, states in zip(members, scores, own_states, strict=True)
    ]
    likelihoods = np.array([evaluation.log_likelihood for evaluation in evaluations])
    posterior = np.exp((likelihoods - likelihoods.max()) / _EVIDENCE_TEMPERATURE + prior_log_odds)
    members = [
        replace(member, independent_weight=float(weight))
        for member, weight in zip(members, posterior / posterior.sum(), strict=True)
    ]
    if is_ordinal:
        weight = np.interp(members[1].independent_weight, (0, 1), _ORDINAL_WEIGHT_RANGE)
        members[1] = replace(members[1], pooled_weight=float(weight))
    best = int(likelihoods.argmax())
    estimate = dependence.estimate_dependence(
        labels, weights, scores[best], evaluations[best], pairs if has_tables else None, group
    )
    del own_states

    members.append(Member(SmoothedVotes(), VOTES_WEIGHT))
    scores.append(labels.map_blocks(_score_member, members[-1], weights, None))
    if has_tables and max(estimate.answer_weight, estimate.confidence_weight) > 0:
        perception, mixtures = fit_perception(labels, weights, loop)
        members.append(Member(perception, PERCEPTION_WEIGHT))
        scores.append(labels.map_blocks(lambda _, mix: mix.ravel().astype(np.float32), mixtures))
        del mixtures
        states = labels.map_blocks(_initialize_subtypes, scores[0], scores[-2])
        model = fit_subtypes(
            labels, weights, offsets, states, loop, "subtypes", *_SUBTYPES_SETTINGS
        )
        members.append(Member(model, SUBTYPES_WEIGHT))
        scores.append(labels.map_blocks(_score_subtypes, model, weights, states, offsets))
    return MemberFit(tuple(members), scores, estimate, overlap_count)


def _add_offsets(scores: Floats, offsets: Floats | None) -> Floats:
    return scores if offsets is None else scores + offsets


def _compress_scores(block: Block, scores: Floats) -> Scores:
    """Return float32 scores. Measured from each unit's maximum, the top ones keep their digits."""
    if block.n_classes > MAX_DENSE_CLASS_COUNT:  # These are measured from the unlisted classes.
        return scores
    top = slots.repeat_per_slot(block, slots.compute_unit_maxima(block, scores))
    return np.asarray(np.subtract(scores, top, out=top), np.float32)


def _score_member(block: Block, member: Member, weight: Floats, offsets: Floats | None) -> Scores:
    scores = member.compute_scores(block, weight, offsets)
    return scores.astype(np.float32) if member.is_mixture else _compress_scores(block, scores)


def _score_subtypes(
    block: Block, model: Subtypes, weight: Floats, own_states: Float32s, offsets: Floats | None
) -> Scores:
    return model.compute_scores(block, weight, own_states, offsets).astype(np.float32)


def _compute_states(block: Block, scores: Scores) -> Float32s:
    probability = slots.compute_probabilities(block, np.asarray(scores, float))
    return probability.reshape(block.n_units, -1).astype(np.float32)


def _initialize_subtypes(block: Block, scores: Scores, votes: Scores) -> Float32s:
    mixture = (_compute_states(block, scores) + votes.reshape(block.n_units, -1)) / 2
    return split_into_subtypes(block, mixture)
