"""The fitted low-rank model, with the three prediction routes of Cai et al., section IV-B."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.method import Detail, Model
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common.factors import FactorInference, SourceParameters
from consensio.methods.continuous.common.stacking import Stacking
from consensio.methods.continuous.common.weighted_mean import create_flat_prior
from consensio.numerics.small_matrices import compute_row_dots


@dataclass(frozen=True)
class FactorModel(Model):
    """Predicts by equation 3a, with the covariance V V' + sigma^2 I."""

    stacking: Stacking
    sources: SourceParameters
    mean_loading_variance: float  # The mean loading is confounded with the truth.

    @classmethod
    def from_sources(
        cls, stacking: Stacking, stacked: Labels, sources: SourceParameters, **fields: Any
    ) -> Self:
        """Build the model, treating sources without labels as unseen."""
        has_labels = stacked.rater_sizes > 0
        variance = np.mean(sources.loadings[has_labels] ** 2) * stacking.width / has_labels.sum()
        indices = np.where(has_labels, np.arange(len(has_labels)), -1)
        return cls(stacking, sources.select_sources(indices), float(variance), **fields)

    def predict(self, block: Block) -> ContinuousPosterior:
        sources = SourceParameters.from_point_estimates(self.sources.loadings, self.sources.noise)
        return self._compute_posterior(block, sources, create_flat_prior(block.n_targets))

    def select_raters(self, rater_indices: Integers) -> Self:
        indices = self.stacking.get_source_indices(rater_indices)
        return replace(self, sources=self.sources.select_sources(indices))

    def get_details(self) -> dict[str, Detail]:
        return {"loadings": self.stacking.to_detail("factor", self.sources.loadings)}

    def _compute_posterior(
        self, block: Block, sources: SourceParameters, signal: Floats, is_iterative: bool = False
    ) -> ContinuousPosterior:
        inference = FactorInference(self.stacking.stack_block(block), sources, signal)
        factors = inference.iterate_factors() if is_iterative else inference.solve_factors()
        squared_norms = inference.repeat_per_unit(compute_row_dots(factors, factors))
        variance = inference.compute_truth_variances() + self.mean_loading_variance * squared_norms
        variance[block.gold_units] = 0
        mean = inference.compute_truths(factors)
        return self.stacking.scaling.to_posterior(block, mean, variance)


@dataclass(frozen=True)
class LatentModel(FactorModel):
    """Adds the prior on y and the covariance of v, except on the inverse-covariance route."""

    routes = ("closed-form", "iterative", "inverse-covariance")

    signal: Floats  # sigma_y^2, (targets,)
    route: str = "closed-form"

    def predict(self, block: Block) -> ContinuousPosterior:
        if self.route == "inverse-covariance":
            return super().predict(block)
        return self._compute_posterior(block, self.sources, self.signal, self.route == "iterative")
