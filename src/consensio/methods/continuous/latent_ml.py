"""Cai et al., section III-B: a low-rank or kernel covariance, by maximum likelihood."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from consensio.core.arrays import Floats
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.core.parameters import (
    declare_choice,
    declare_float,
    declare_max_iter,
    declare_tolerance,
)
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method, Model
from consensio.methods.continuous.common import dense
from consensio.methods.continuous.common.factors import (
    FactorInference,
    FactorMoments,
    SourceParameters,
)
from consensio.methods.continuous.common.stacking import Stacking
from consensio.methods.continuous.common.weighted_mean import create_flat_prior
from consensio.methods.continuous.independent_vb import compute_normal_log_density
from consensio.methods.continuous.latent_model import FactorModel
from consensio.methods.continuous.latent_vb import define_rank_parameter, fit_initial_loadings
from consensio.methods.continuous.radial import (
    RBF_METHOD_NAME,
    RadialModel,
    compute_radial_gradients,
)
from consensio.numerics.lbfgs import LbfgsState, take_lbfgs_step
from consensio.numerics.small_matrices import multiply_vectors


@dataclass(frozen=True, kw_only=True)
class LatentML(Method):
    """Errors that raters share through latent factors, by maximum likelihood (Cai et al.).

    An item's labels are jointly normal around its truths, with covariance k(v_j, v_j') plus one
    noise variance on the diagonal. With several targets, a rater has a v for each. The objective
    is the log likelihood profiled over the truths, maximized by L-BFGS from a spectral start.
    """

    name = "latent-ml"
    supported_kinds = CONTINUOUS_KINDS

    rank: int = define_rank_parameter()
    kernel: str = declare_choice("linear", "The covariance function of the loadings.", "rbf")
    floor: float = declare_float(
        0.01, "Minimum noise variance, relative to the pooled variance.", minimum=1e-6
    )
    max_iter: int = declare_max_iter(100)
    tol: float = declare_tolerance(1e-4)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        stacking = Stacking.fit(labels)
        stacked = stacking.stack_labels(labels)
        if self.kernel == "rbf":
            dense.check_cost(RBF_METHOD_NAME, *stacked.sum_blocks(dense.estimate_cost))
        loadings, diagnostics = fit_initial_loadings(stacking, stacked, self.rank, loop)
        likelihood_class = RadialLikelihood if self.kernel == "rbf" else LinearLikelihood
        likelihood = likelihood_class(stacking, stacked, loadings.shape[1], self.floor)
        point = np.append(loadings, np.log(likelihood.initial_variances))
        # A source's curvature grows with its labels.
        scale = np.ones_like(point)
        shares = np.maximum(stacked.rater_sizes, 1) / labels.n_labels
        scale[: loadings.size] = np.repeat(1 / shares, likelihood.rank)
        step, start = (
            partial(take_lbfgs_step, likelihood, scale),
            LbfgsState.from_point(likelihood, point),
        )
        model = likelihood.build_model(loop.run("ML", step, start, self.max_iter, self.tol).point)
        diagnostics += stacking.get_diagnostics()
        return Fit(model, labels.map_blocks(model.predict), diagnostics=diagnostics)


@dataclass(frozen=True)
class LinearLikelihood:
    """The log likelihood per label, and its gradient, at [*loadings, log(noise - floor)]."""

    stacking: Stacking
    stacked: Labels
    rank: int
    floor: float

    initial_variances = np.array([0.5])

    def build_model(self, point: Floats) -> Model:
        sources = SourceParameters.from_point_estimates(
            self._get_loadings(point), self._get_noise(point)
        )
        return FactorModel.from_sources(self.stacking, self.stacked, sources)

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        """Equations 4a and 4b, through the moments of u, so that no covariance is formed."""
        noise, n_labels = self._get_noise(point), self.stacked.n_labels
        sources = SourceParameters.from_point_estimates(self._get_loadings(point), noise)
        moments = self.stacked.sum_blocks(_compute_moments, sources)
        errors = moments.compute_squared_errors(sources).sum()
        likelihood = (
            compute_normal_log_density(errors, n_labels, noise)
            + compute_normal_log_density(moments.factor_squares, moments.n_items * self.rank, 1)
            + moments.factor_entropy
        )
        loading_gradient = (
            moments.cross - multiply_vectors(moments.squares, sources.loadings)
        ) / noise
        noise_gradient = (errors / noise - n_labels) / (2 * noise)
        gradient = np.append(loading_gradient, noise_gradient * np.exp(point[-1]))
        return likelihood / n_labels, gradient / n_labels

    def _get_loadings(self, point: Floats) -> Floats:
        return point[: -len(self.initial_variances)].reshape(-1, self.rank)

    def _get_noise(self, point: Floats) -> float:
        return self.floor + float(np.exp(point[-1]))


class RadialLikelihood(LinearLikelihood):
    """The same for the RBF kernel, at [*positions, log(amplitude), log(noise - floor)]."""

    initial_variances = np.array([1.0, 0.5])

    def build_model(self, point: Floats) -> RadialModel:
        has_position, amplitude = self.stacked.rater_sizes > 0, float(np.exp(point[-2]))
        positions = self._get_loadings(point)
        return RadialModel(
            self.stacking, positions, has_position, amplitude, self._get_noise(point)
        )

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        model, n_labels = self.build_model(point), self.stacked.n_labels
        likelihood, position_gradient, noise_gradient, amplitude_gradient = self.stacked.sum_blocks(
            compute_radial_gradients, model
        )
        gradient = np.append(
            position_gradient, np.exp(point[-2:]) * [amplitude_gradient, noise_gradient]
        )
        return likelihood / n_labels, gradient / n_labels


def _compute_moments(block: Block, sources: SourceParameters) -> FactorMoments:
    return FactorInference(block, sources, create_flat_prior(block.n_targets)).compute_moments()[1]
