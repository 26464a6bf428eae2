"""Per-item inference for the model label = y + u . v + noise, in time linear in the labels.

The factors u are standard normal and shared by the units of an item. Blocks must be stacked.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.engine.block import Block
from consensio.engine.method import take_rows
from consensio.methods.continuous.common.products import scatter_add_rows, sum_gathered_rows
from consensio.methods.continuous.common.stacking import compute_residuals, get_item_label_starts
from consensio.methods.continuous.common.weighted_mean import compute_weighted_posterior
from consensio.numerics.small_matrices import (
    compute_outer_products,
    compute_row_dots,
    invert_matrices,
    multiply_vectors,
)

_MAX_SWEEP_COUNT = 2000
_SWEEP_TOLERANCE = 1e-10


@dataclass(frozen=True)
class SourceParameters:
    """The posterior loadings and the noise variance of each source, in standard units."""

    loadings: Floats  # v, (sources, rank)
    loading_covariance: Floats  # Psi, the covariance of v, (sources, rank, rank)
    noise: Floats  # sigma^2, (sources,)

    @classmethod
    def from_point_estimates(cls, loadings: Floats, noise: Floats | float) -> Self:
        count, rank = loadings.shape
        return cls(loadings, np.zeros((count, rank, rank)), np.full(count, noise))

    @property
    def rank(self) -> int:
        return int(self.loadings.shape[1])

    def compute_second_moments(self) -> Floats:
        """Return E[v v'] as (sources, rank, rank)."""
        return compute_outer_products(self.loadings) + self.loading_covariance

    def select_sources(self, indices: Integers) -> Self:
        """Reindex the sources. An unseen one (-1) has zero loadings and the mean error variance."""
        variance = (self.noise + np.einsum("ndd->n", self.compute_second_moments())).mean()
        return replace(
            self,
            loadings=take_rows(self.loadings, indices, 0),
            loading_covariance=take_rows(self.loading_covariance, indices, 0),
            noise=take_rows(self.noise, indices, variance),
        )


class FactorMoments(NamedTuple):
    """Sufficient statistics of the factors, where d is a label minus the mean of its truth."""

    errors: Floats  # d^2, (sources,)
    cross: Floats  # d u, (sources, rank)
    squares: Floats  # E[u u'], (sources, rank, rank)
    factor_squares: float  # E[u . u] over the items
    factor_entropy: float
    n_items: int

    def compute_squared_errors(self, sources: SourceParameters) -> Floats:
        """Return the (sources,) expected sums of (d - u . v)^2."""
        explained = np.einsum("nde,nde->n", self.squares, sources.compute_second_moments())
        total = self.errors - 2 * compute_row_dots(self.cross, sources.loadings) + explained
        return np.asarray(np.maximum(total, 0))


class FactorInference:
    """Cai et al., equations 9 to 12, for the items of a block given fixed source parameters."""

    def __init__(self, block: Block, sources: SourceParameters, signal: Floats) -> None:
        self.block = block
        # The mean of y at u = 0, and its variance given u (lambda).
        self.baseline_mean, self.variance = compute_weighted_posterior(block, sources.noise, signal)
        source, label_starts, ones = (
            block.rater,
            get_item_label_starts(block),
            np.ones(len(block.rater)),
        )
        loadings = sources.loadings / sources.noise[:, None]
        summed = sum_gathered_rows(block.starts, source, ones, loadings)
        self.sensitivity = summed * self.variance[:, None]  # minus the slope of E[y] in u
        self.evidence = sum_gathered_rows(
            label_starts, source, compute_residuals(block, self.baseline_mean), loadings
        )
        # The precision of u given y (1 / Phi). Marginalizing y subtracts `coupling` from it.
        squares = sources.compute_second_moments() / sources.noise[:, None, None]
        self.precision = sum_gathered_rows(label_starts, source, ones, squares)
        for d in range(sources.rank):
            self.precision[:, d, d] += 1
        units = np.arange(block.n_units, dtype=np.uint32)
        self.coupling = sum_gathered_rows(
            block.item_starts, units, self.variance, compute_outer_products(summed)
        )
        self.marginal_covariance = invert_matrices(self.precision - self.coupling)[0]

    def solve_factors(self) -> Floats:
        """Return the (items, rank) means of u at the fixed point, by eliminating y."""
        return multiply_vectors(self.marginal_covariance, self.evidence)

    def iterate_factors(self) -> Floats:
        """Return the same fixed point as `solve_factors`, by alternating updates of y and u."""
        covariance = invert_matrices(self.precision)[0]
        factors = np.zeros_like(self.evidence)
        for _ in range(_MAX_SWEEP_COUNT):
            previous = factors
            factors = multiply_vectors(
                covariance, self.evidence + multiply_vectors(self.coupling, factors)
            )
            if np.abs(factors - previous).max() < _SWEEP_TOLERANCE:
                break
        return factors

    def compute_truths(self, factors: Floats) -> Floats:
        """Return the (units,) means of y, given the (items, rank) `factors`."""
        return self.baseline_mean - compute_row_dots(
            self.sensitivity, self.repeat_per_unit(factors)
        )

    def compute_truth_variances(self) -> Floats:
        """Return the (units,) variances of y: lambda plus the contribution of the variance of u."""
        factor_variance = compute_row_dots(
            self.sensitivity,
            multiply_vectors(self.repeat_per_unit(self.marginal_covariance), self.sensitivity),
        )
        return self.variance + np.maximum(factor_variance, 0)

    def compute_moments(self) -> tuple[Floats, FactorMoments]:
        """Return the (units,) means of y, and the statistics at the fixed point."""
        block, factors = self.block, self.solve_factors()
        n_items, rank = factors.shape
        truths = self.compute_truths(factors)
        covariance, log_precision = invert_matrices(self.precision)
        second_moments = covariance + compute_outer_products(factors)
        errors = compute_residuals(block, truths)
        item = np.repeat(np.arange(n_items, dtype=np.uint32), np.diff(get_item_label_starts(block)))
        cross = scatter_add_rows(block.rater, item, errors, factors, block.n_raters)
        squares = scatter_add_rows(
            block.rater, item, np.ones(len(item)), second_moments, block.n_raters
        )
        entropy = 0.5 * (n_items * rank * np.log(2 * np.pi * np.e) - log_precision)
        squared_norm = np.einsum("ndd->", second_moments)
        return truths, FactorMoments(
            block.sum_by_rater(errors**2), cross, squares, squared_norm, entropy, n_items
        )

    def repeat_per_unit(self, per_item: Floats) -> Floats:
        if len(per_item) == self.block.n_units:
            return per_item
        return np.repeat(per_item, np.diff(self.block.item_starts), axis=0)
