"""Unweighted vote shares, the initial posterior of most discrete methods."""

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common.slots import repeat_per_slot, sum_by_slot


def compute_vote_shares(block: Block) -> CategoricalPosterior:
    """Return each candidate class's share of the votes on its unit."""
    shares = block.get_shares()
    totals = repeat_per_slot(block, block.sum_by_unit(shares))
    return CategoricalPosterior.from_candidates(block, sum_by_slot(block, shares) / totals)


def compute_vote_table(block: Block) -> Floats:
    """Return (units, classes) vote shares clamped to gold, the usual initial posterior."""
    return clamp_to_gold(compute_vote_shares(block).to_table(), block)


def clamp_to_gold(probability: Floats, block: Block) -> Floats:
    """Set each gold unit's row of the (units, classes) `probability` to one-hot, in place."""
    probability[block.gold_units] = 0
    probability[block.gold_units, block.gold_values] = 1
    return probability
