"""Count each group of near-copies as about one rater.

A few experts among raters who share a bias give the same labels as copies of a poor rater among
independent ones. A group for which both hypotheses are plausible is *contested*: where it disagrees
with the other raters, the vote counts and the odds of the two hypotheses decide.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.method import take_rows
from consensio.methods.discrete.common import slots
from consensio.methods.near_copies.detection import Detection, detect_near_copies
from consensio.methods.near_copies.pairs import RaterPairs
from consensio.numerics.jit import kernel

# Two independent experts who are 98% right differ on 4% of the units. Below this rate, the odds
# that a group consists of experts fall with the fourth power of its disagreement rate.
_EXPERT_DISAGREEMENT_RATE = 0.028
_MIN_EXPERT_LOG_ODDS = -2.5  # Below this, a group is not contested.
# A group that is nearly unrelated to a crowd this many times its size is not one of experts.
_UNRELATED_RELIABILITY, _CROWD_SIZE_RATIO = 0.2, 10
_GOLD_LOG_ODDS = float(np.log(3))  # for each disputed gold unit, toward the side that is right
_MAX_LOG_ODDS = 6.0


@dataclass(frozen=True)
class NearCopyGroups:
    group: Integers  # (raters,) numbered from 1, or 0 for none
    member_index: Integers  # (raters,) the row of `error_correlation`, or -1 if not discounted
    error_correlation: Floats  # (members, members)
    contested_group: int = 0
    expert_log_odds: float = 0.0  # that the contested group consists of experts

    @classmethod
    def from_pairs(cls, pairs: RaterPairs, label_counts: Integers, discount: bool) -> Self:
        """Detect the groups. Without `discount` they are reported, but count in full."""
        detection = detect_near_copies(pairs, label_counts)
        group = detection.get_groups(pairs, len(label_counts))
        member_index = np.full(len(group), -1)
        if not discount:
            return cls(group, member_index, np.zeros((0, 0)))
        is_member = detection.group > 0
        member_index[pairs.raters[is_member]] = np.arange(is_member.sum())
        correlation = detection.error_correlation[np.ix_(is_member, is_member)]
        return cls(group, member_index, correlation, *_find_contested_group(pairs, detection))

    def compute_weights(self, block: Block) -> Floats:
        """Return each label's weight: its share of its vote over the number of copies present."""
        if not len(self.error_correlation):
            return block.get_shares()
        copy_count, shares = np.ones(len(block.value)), block.get_shares()
        present, member = np.empty(block.sizes.max(), np.int64), self.member_index[block.rater]
        _count_copies(block.starts, member, shares, self.error_correlation, present, copy_count)
        return shares / copy_count

    def resolve_disputes(self, block: Block, probability: Floats) -> Floats:
        """Where the contested group disputes the answer, weigh the two classes by their votes."""
        if not self.contested_group:
            return probability
        disputed, top, is_disputed = self._find_disputes(block, probability)
        votes = slots.sum_by_slot(block, block.get_shares())
        odds = (votes[disputed] / np.maximum(votes[top], 0.5)) ** 2 * np.exp(self.expert_log_odds)
        gain = np.maximum(odds * probability[top] - probability[disputed], 0) * is_disputed
        probability = probability.copy()
        probability[disputed] += gain
        return np.asarray(probability / slots.repeat_per_slot(block, 1 + gain))

    def count_net_gold_wins(self, block: Block, probability: Floats) -> int:
        """Return the disputed gold units on which the contested group is right, less the lost."""
        disputed, top, is_disputed = self._find_disputes(block, probability)
        classes, truth = block.candidates.classes, block.gold_classes
        wins, losses = (np.sum(is_disputed & (classes[slot] == truth)) for slot in (disputed, top))
        return int(wins - losses)

    def update_expert_odds(self, net_win_count: float) -> Self:
        log_odds = self.expert_log_odds + net_win_count * _GOLD_LOG_ODDS
        return replace(
            self, expert_log_odds=float(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        )

    def select_raters(self, indices: Integers) -> Self:
        member_index = take_rows(self.member_index, indices, -1)
        return replace(self, group=take_rows(self.group, indices, 0), member_index=member_index)

    def _find_disputes(self, block: Block, probability: Floats) -> tuple[Codes, Codes, Mask]:
        """Return each unit's slot of the contested group, top slot, and whether they differ."""
        starts, is_member = block.candidates.starts, self.group == self.contested_group
        votes = slots.sum_by_slot(block, is_member[block.rater] * block.get_shares())
        disputed, top = (
            slots.find_top_slots(starts, votes),
            slots.find_top_slots(starts, probability),
        )
        return disputed, top, votes[disputed] > votes[top]


def _find_contested_group(pairs: RaterPairs, detection: Detection) -> tuple[int, float]:
    """Return the group that may consist of experts, or 0, and the prior log odds that it does.

    Two groups that disagree cannot both be experts, so any third source decides between them.
    """
    group, group_count = detection.group, int(detection.group.max())
    if not group_count or (group_count > 1 and group_count + np.sum(group == 0) > 2):
        return 0, 0.0
    assert pairs.agreement_count is not None
    rates = []
    for group_id in range(1, group_count + 1):
        within = np.ix_(group == group_id, group == group_id)
        rate = 1 - pairs.agreement_count[within].sum() / pairs.shared_count[within].sum()
        rates.append(rate + 0.5 / pairs.shared_count[within].max())
    closest_group = int(np.argmin(rates)) + 1
    log_odds = min(4 * float(np.log(min(rates) / _EXPERT_DISAGREEMENT_RATE)), 0)
    is_member = group == closest_group
    is_outnumbered = np.sum(~is_member) > _CROWD_SIZE_RATIO * np.sum(is_member)
    is_unrelated = detection.reliability[is_member].mean() < _UNRELATED_RELIABILITY
    if log_odds < _MIN_EXPERT_LOG_ODDS or (is_unrelated and is_outnumbered):
        return 0, 0.0
    return closest_group, log_odds


@kernel
def _count_copies(
    starts: Codes,
    member: Integers,
    share: Floats,
    correlation: Floats,
    present: Integers,
    copy_count: Floats,
) -> None:
    """Add to each label's `copy_count` its error correlation with the other votes on its unit.

    `member` is each label's row of `correlation`, or -1. `present` is a scratch buffer.
    """
    for unit in range(len(starts) - 1):
        present_count = 0
        for label in range(starts[unit], starts[unit + 1]):
            if member[label] >= 0:
                for other in present[:present_count]:
                    copy_count[label] += share[other] * correlation[member[label], member[other]]
                    copy_count[other] += share[label] * correlation[member[label], member[other]]
                present[present_count] = label
                present_count += 1
