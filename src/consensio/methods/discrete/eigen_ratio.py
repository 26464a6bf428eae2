"""Dalvi, Dasgupta, Kumar and Rastogi (2013): rater weights as a ratio of eigenvectors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from consensio.core.arrays import Floats
from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.methods.discrete.common.boundaries import compute_signs
from consensio.methods.discrete.common.threshold_votes import (
    Sparse,
    SpectralVote,
    build_vote_matrix,
)

# Maximum number of entries in one sparse matrix of rater pairs (240 MB). A fit holds several.
MAX_PAIR_COUNT = 20_000_000


@dataclass(frozen=True, kw_only=True)
class EigenRatio(SpectralVote):
    """A weighted vote, with weights from how often each pair of raters agrees.

    At each threshold, two raters' mean product of votes (1 or -1) estimates the product of their
    weights, and is 0 if they share no item. The weights are the top singular vector of that
    matrix, divided elementwise by that of the matrix that indicates which raters share an item.
    """

    name = "eigen-ratio"

    def iter_weights(self, labels: Labels, loop: Loop) -> Iterator[Floats]:
        size = labels.n_raters
        n_pairs = min(labels.sum_blocks(_count_pairs), size**2)
        if n_pairs > MAX_PAIR_COUNT:
            raise InputError(
                f"{self.name} stores a value per pair of raters who share an item, and {size:,} "
                f"raters form up to {n_pairs:,} such pairs (limit {MAX_PAIR_COUNT:,}). Set ",
                Option("method"),
                " to 'ghosh-svd' or 'weighted-majority'.",
            )
        inverse_counts = labels.sum_blocks(_compute_gram_matrix, np.ones(labels.n_classes)).power(
            -1
        )
        overlap = self.compute_eigenvector("overlap", inverse_counts.sign().dot, size, loop)
        for number, signs in enumerate(compute_signs(labels.n_classes), start=1):
            means = labels.sum_blocks(_compute_gram_matrix, signs).multiply(inverse_counts)
            agreement = self.compute_eigenvector(f"threshold {number}", means.dot, size, loop)
            yield np.divide(agreement, overlap, out=np.zeros(size), where=overlap != 0)


def _count_pairs(block: Block) -> int:
    return int(np.sum(block.sizes.astype(np.int64) ** 2))


def _compute_gram_matrix(block: Block, signs: Floats) -> Sparse:
    """Return O'O as (raters, raters). Conversion to CSR sorts the indices, which speeds up sums."""
    votes = build_vote_matrix(block, signs)
    return (votes.T @ votes).tocsr()
