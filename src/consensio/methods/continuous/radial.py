"""An RBF covariance: raters' errors are correlated according to their latent distance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.method import Detail, Model, take_rows
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common import dense
from consensio.methods.continuous.common.stacking import Stacking
from consensio.numerics.small_matrices import compute_outer_products

RBF_METHOD_NAME = "latent-ml with the rbf kernel"


@dataclass(frozen=True)
class RadialModel(Model):
    """The covariance is amplitude * exp(-|v - v'|^2 / 2), plus the noise on its diagonal."""

    stacking: Stacking
    positions: Floats  # v, (sources, rank)
    has_position: Mask  # (sources,) false for a source that is independent of all others
    amplitude: float
    noise: float

    def predict(self, block: Block) -> ContinuousPosterior:
        return dense.predict_block(RBF_METHOD_NAME, block, self.stacking, self.compute_covariances)

    def compute_covariances(self, source: Integers) -> Floats:
        """Return the (items, labels, labels) covariances of `source` (items, labels)."""
        positions, has_position = self.positions[source], self.has_position[source]
        exponent = positions @ positions.mT
        half_norms = np.einsum("nll->nl", exponent) / 2
        exponent -= half_norms[:, :, None]
        exponent -= half_norms[:, None, :]
        covariance = self.amplitude * np.exp(exponent)
        if not has_position.all():
            covariance *= has_position[:, :, None] & has_position[:, None, :]
        np.einsum("nll->nl", covariance)[:] = self.amplitude + self.noise
        return np.asarray(covariance)

    def select_raters(self, rater_indices: Integers) -> Self:
        source = self.stacking.get_source_indices(rater_indices)
        positions = take_rows(self.positions, source, 0)
        has_position = take_rows(self.has_position, source, False)
        return replace(self, positions=positions, has_position=has_position)

    def get_details(self) -> dict[str, Detail]:
        return {"loadings": self.stacking.to_detail("factor", self.positions)}


def compute_radial_gradients(
    block: Block, model: RadialModel
) -> tuple[float, Floats, float, float]:
    """Return the profile log likelihood and its gradients in positions, noise and amplitude."""
    position_gradient = np.zeros_like(model.positions)
    likelihood = noise_gradient = scale_gradient = 0.0
    for batch in dense.solve_batches(block, model.compute_covariances):
        covariance_gradient = (compute_outer_products(batch.whitened) - batch.precision) / 2
        weighted = covariance_gradient * batch.covariance
        positions = model.positions[batch.source]
        totals = np.einsum("nlm->nl", weighted)
        gradients = 2 * (weighted @ positions - totals[:, :, None] * positions)
        for factor, column in enumerate(position_gradient.T):
            np.add.at(column, batch.source.ravel(), gradients[:, :, factor].ravel())
        likelihood += batch.log_likelihood
        noise_gradient += np.einsum("nll->", covariance_gradient)
        scale_gradient += totals.sum()
    amplitude_gradient = (scale_gradient - model.noise * noise_gradient) / model.amplitude
    return likelihood, position_gradient, noise_gradient, amplitude_gradient
