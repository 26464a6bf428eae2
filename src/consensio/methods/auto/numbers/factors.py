"""Test whether the raters' errors are correlated, and initialize the factors if they are."""

from dataclasses import replace

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.methods.auto.numbers.raters import MAX_NOISE, RaterParameters, UnitPosterior
from consensio.methods.continuous.common.spectral import iterate_subspace

MAX_RANK = 4
_INITIAL_PASS_COUNT, _FURTHER_PASS_COUNT = 8, 16
_MARGIN = 1.1  # over the top eigenvalue of independent errors, which varies between draws
# A factor must exceed every null draw: 19 give a 5% test, whereas one would depend on the seed.
# Draws vary less with many labels, so they stop at a total label count.
_DRAW_COUNT, _MAX_DRAWN_LABEL_COUNT = 19, 100_000
_MIN_LABEL_COUNT = 8  # With fewer labels, a rater's loading is too noisy to help detect a factor.


def initialize_factors(
    standardized: Labels, levels: Partitioned[Floats], raters: RaterParameters, seed: int
) -> RaterParameters:
    """Add a factor for each eigenvalue of the residuals' correlations that exceeds chance."""
    # Each factor needs two more labels on a unit to be distinguished from noise.
    max_rank = min(MAX_RANK, (standardized.n_labels // standardized.n_units - 1) // 2)
    is_free = (raters.group == 0) & ~raters.is_uninformative
    if max_rank < 1 or np.sum((standardized.rater_sizes >= _MIN_LABEL_COUNT) & is_free) < 3:
        return raters
    start = np.random.default_rng(seed).normal(size=(standardized.n_raters, max_rank + 1))
    observed = standardized.transform_blocks(_compute_residuals, levels, raters, None)

    def draw_top_eigenvalue(draw: int, pass_count: int) -> float:
        errors = standardized.transform_blocks(
            _compute_residuals, levels, raters, _DRAW_COUNT * seed + draw
        )
        return float(_compute_eigenpairs(errors, start, pass_count)[0][0])

    values, vectors = _compute_eigenpairs(observed, start, _INITIAL_PASS_COUNT)
    if values[0] < np.sqrt(_MARGIN) * draw_top_eigenvalue(0, _INITIAL_PASS_COUNT):
        return raters
    values, vectors = _compute_eigenpairs(observed, vectors, _FURTHER_PASS_COUNT)
    rank = max_rank
    for draw in range(min(_DRAW_COUNT, _MAX_DRAWN_LABEL_COUNT // standardized.n_labels + 1)):
        threshold = _MARGIN * draw_top_eigenvalue(draw, _INITIAL_PASS_COUNT + _FURTHER_PASS_COUNT)
        if not (rank := int((values[:rank] > threshold).sum())):
            return raters
    noise = np.minimum(raters.noise, 10 * raters.typical_noise)  # Outliers must not set the scale.
    loadings = vectors[:, :rank] * np.sqrt(noise * standardized.n_raters / (2 * rank))[:, None]
    return replace(raters, loadings=loadings, loading_covariance=np.zeros((len(noise), rank, rank)))


def _compute_residuals(
    block: Block, level: Floats, raters: RaterParameters, seed: int | None
) -> Block:
    """Return bounded standardized residuals. With a `seed`, those of independent errors."""
    posterior = UnitPosterior.from_anchors(block, level, raters)
    deviation, errors = np.sqrt(posterior.noise), posterior.residual
    if seed is not None:
        errors = deviation * block.draw_noise(seed)
    is_excluded = (raters.group > 0) | (raters.noise >= MAX_NOISE) | raters.is_uninformative
    weight = posterior.compute_robust_weights() * np.where(is_excluded, 1e-9, 1)[block.rater]
    center = block.sum_by_unit(weight / deviation * errors) / block.sum_by_unit(weight / deviation)
    return replace(block, value=weight * (errors - block.repeat_per_label(center)) / deviation)


def _compute_eigenpairs(errors: Labels, start: Floats, pass_count: int) -> tuple[Floats, Floats]:
    """Return the top (k,) eigenvalues and (raters, k) eigenvectors of the error correlations."""
    squares = errors.sum_blocks(lambda block: block.sum_by_rater(block.value**2))
    weight = (errors.rater_sizes >= _MIN_LABEL_COUNT) / np.sqrt(squares + 1e-6)
    # No eigenvalue is negative, so the shift only speeds up convergence.
    basis, product = iterate_subspace(
        errors, weight, start, pass_count, _orthonormalize_columns, shift=0.5
    )
    values, rotation = np.linalg.eigh(np.einsum("nd,ne->de", basis, product))
    return values[::-1], np.einsum("nd,de->ne", basis, rotation[:, ::-1])


def _orthonormalize_columns(vectors: Floats) -> Floats:
    """Use Gram-Schmidt, which for a few long columns is much faster than LAPACK's threads."""
    rows = vectors.T.copy()
    for index, row in enumerate(rows):
        for previous in rows[:index]:
            row -= (row * previous).sum() * previous
        row /= np.sqrt((row * row).sum() + 1e-30)
    return np.ascontiguousarray(rows.T)
