"""Spectral initialization of loadings. Zero is a fixed point, and random starts often stall."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.methods.continuous.common.products import sum_by_rater, sum_by_unit
from consensio.methods.continuous.common.scaling import MIN_VARIANCE, compute_unit_means
from consensio.methods.continuous.common.stacking import (
    compute_residuals,
    fill_gold,
    get_item_label_starts,
)

_PASS_COUNT = 25
_OVERSAMPLING_COUNT = 3  # Extra vectors speed up the convergence of the last requested ones.


def iterate_subspace(
    residuals: Labels,
    weight: Floats,
    start: Floats,
    pass_count: int,
    orthonormalize: Callable[[Floats], Floats],
    shift: float = 0.0,
) -> tuple[Floats, Floats]:
    """Return an orthonormal (raters, k) basis Q of the top eigenspace of A = W R' R W, and A Q.

    R is the sparse (units, raters) matrix of `residuals`, and W is the diagonal matrix of `weight`
    (raters,). A is never formed. The iteration begins at `start` (raters, k), and
    subtracts `shift` from the eigenvalues to converge faster.
    """
    weight, image = weight[:, None], start
    for _ in range(pass_count):
        basis = orthonormalize(image)
        product = weight * residuals.sum_blocks(_multiply_gram, weight * basis)
        image = product - shift * basis
    return basis, product


def compute_leading_eigenvectors(standardized: Labels, count: int, seed: int) -> Floats:
    """Return the top (raters, at most `count`) eigenvectors of the residual correlation matrix.

    Its diagonal is 1 for every rater with a residual, so zeroing it would change no eigenvector.
    """
    residuals = standardized.transform_blocks(_compute_item_residuals)
    squares = residuals.sum_blocks(lambda block: block.sum_by_rater(block.value**2))
    weight = (squares > MIN_VARIANCE) / np.sqrt(np.maximum(squares, MIN_VARIANCE))
    start = np.random.default_rng(seed).normal(size=(len(weight), count + _OVERSAMPLING_COUNT))
    basis, product = iterate_subspace(
        residuals, weight, start, _PASS_COUNT, lambda image: np.linalg.qr(image).Q
    )
    rotation = np.linalg.eigh(basis.T @ product).eigenvectors[:, ::-1]
    return np.asarray(basis @ rotation[:, :count], float)


def initialize_loadings(eigenvectors: Floats, rank: int) -> Floats:
    """Return (raters, rank) loadings under which the factors explain a mean variance of 1."""
    leading = eigenvectors[:, :rank]
    return np.ascontiguousarray(leading * np.sqrt(len(leading) / leading.shape[1]))


def _compute_item_residuals(block: Block) -> Block:
    """Return the residuals with one unit per item, because an item's targets share its factors."""
    value = compute_residuals(block, fill_gold(block, compute_unit_means(block)))
    starts, target = get_item_label_starts(block), block.target[block.item_starts[:-1]]
    item_starts = np.arange(len(starts), dtype=np.uint32)
    return replace(
        block.drop_gold(), item_starts=item_starts, starts=starts, target=target, value=value
    )


def _multiply_gram(block: Block, vectors: Floats) -> Floats:
    return sum_by_rater(block, block.value, sum_by_unit(block, block.value, vectors))
