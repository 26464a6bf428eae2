"""Ghosh, Kale and McAfee (2011): labels from the top singular vector of the votes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.methods.discrete.common.boundaries import compute_signs
from consensio.methods.discrete.common.threshold_votes import (
    Sparse,
    SpectralVote,
    build_vote_matrix,
)


@dataclass(frozen=True, kw_only=True)
class GhoshSVD(SpectralVote):
    """The signs of the votes' top singular vector, for raters who all see most items.

    At each threshold, O holds the votes as 1 and -1, items by raters. Its top left singular
    vector is O v, where v is the top eigenvector of O'O, so v serves as the raters' weights. Its
    sign is the one that agrees with the unweighted vote.
    """

    name = "ghosh-svd"

    def iter_weights(self, labels: Labels, loop: Loop) -> Iterator[Floats]:
        for number, signs in enumerate(compute_signs(labels.n_classes), start=1):
            multiply = partial(
                labels.sum_blocks, _multiply_by_gram, labels.map_blocks(build_vote_matrix, signs)
            )
            yield self.compute_eigenvector(f"threshold {number}", multiply, labels.n_raters, loop)


def _multiply_by_gram(block: Block, votes: Sparse, weights: Floats) -> Floats:
    return np.asarray(votes.T @ (votes @ weights))
