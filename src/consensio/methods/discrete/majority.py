"""Majority vote."""

from dataclasses import dataclass
from typing import Self

from consensio.core.arrays import Integers
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method, Model
from consensio.engine.posterior import CategoricalPosterior
from consensio.methods.discrete.common.votes import compute_vote_shares


@dataclass(frozen=True, kw_only=True)
class Majority(Method):
    """The most frequent answer. Its confidence is its share of the votes."""

    name = "majority"
    supported_kinds = CATEGORICAL_KINDS

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        return Fit.from_model(VoteShares(), labels)


@dataclass(frozen=True)
class VoteShares(Model):
    def select_raters(self, indices: Integers) -> Self:
        return self

    def predict(self, block: Block) -> CategoricalPosterior:
        return compute_vote_shares(block.expand_splits())
