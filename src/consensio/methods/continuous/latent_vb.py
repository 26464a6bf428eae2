"""Cai et al., section IV-B: variational Bayes for raters whose errors share latent factors."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.core.parameters import declare_integer, declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.methods.continuous.common.factors import (
    FactorInference,
    FactorMoments,
    SourceParameters,
)
from consensio.methods.continuous.common.scaling import MIN_VARIANCE
from consensio.methods.continuous.common.spectral import (
    compute_leading_eigenvectors,
    initialize_loadings,
)
from consensio.methods.continuous.common.stacking import Stacking
from consensio.methods.continuous.independent_vb import (
    compute_normal_log_density,
    estimate_initial_signal,
)
from consensio.methods.continuous.latent_model import LatentModel
from consensio.numerics.small_matrices import invert_matrices, multiply_vectors

_CANDIDATE_RANKS = (1, 2, 3, 4, 6, 8)
_TRIAL_ITERATION_COUNT = 15
_MIN_BOUND_GAIN = 2e-3  # per label, required to accept a higher rank


class State(NamedTuple):
    sources: SourceParameters
    signal: Floats  # sigma_y^2, (targets,)
    loading_variance: float  # sigma_v^2


def define_rank_parameter() -> int:
    return declare_integer(
        0, "The number of latent factors; 0 selects it automatically.", minimum=0, maximum=50
    )


@dataclass(frozen=True, kw_only=True)
class LatentVB(Method):
    """Errors that raters share through latent factors, by variational Bayes (Cai et al.).

    Rater j reports y_i + u_i . v_j plus normal noise of one variance for all, with normal priors
    on y, u and v. With several targets, a rater has a v for each, and the item's u links them.
    The objective is the mean-field bound on the log likelihood. It never decreases within a stage.
    """

    name = "latent-vb"
    supported_kinds = CONTINUOUS_KINDS

    rank: int = define_rank_parameter()
    max_iter: int = declare_max_iter(200)
    tol: float = declare_tolerance(1e-5)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        stacking = Stacking.fit(labels)
        stacked = stacking.stack_labels(labels)
        loadings, diagnostics = fit_initial_loadings(stacking, stacked, self.rank, loop)
        step = partial(_update_state, stacked, stacking.width)
        start = _initialize_state(stacked, loadings)
        state = loop.run("VB", step, start, self.max_iter, self.tol)
        model = LatentModel.from_sources(stacking, stacked, state.sources, signal=state.signal)
        diagnostics += stacking.get_diagnostics()
        return Fit(model, labels.map_blocks(model.predict), diagnostics=diagnostics)


def fit_initial_loadings(
    stacking: Stacking, stacked: Labels, rank: int, loop: Loop
) -> tuple[Floats, tuple[Diagnostic, ...]]:
    """Return spectral (sources, rank) loadings, and diagnostics.

    If `rank` is 0, it is increased while the bound of a short fit improves.
    """
    eigenvectors = compute_leading_eigenvectors(stacked, rank or _CANDIDATE_RANKS[-1], loop.seed)
    if rank:
        return initialize_loadings(eigenvectors, rank), ()
    step, best_bound = partial(_update_state, stacked, stacking.width), -np.inf
    for trial in _CANDIDATE_RANKS:
        if trial > eigenvectors.shape[1]:
            break
        start = _initialize_state(stacked, initialize_loadings(eigenvectors, trial))
        loop.run(f"Rank {trial}", step, start, _TRIAL_ITERATION_COUNT)
        bound = loop.history[-1].objective
        if bound < best_bound + _MIN_BOUND_GAIN:
            break
        rank, best_bound = trial, bound
    diagnostic = Diagnostic("rank-selected", f"Selected rank {rank} by the variational bound.")
    return initialize_loadings(eigenvectors, rank), (diagnostic,)


def _initialize_state(stacked: Labels, loadings: Floats) -> State:
    sources = SourceParameters.from_point_estimates(loadings, 1)
    return State(sources, estimate_initial_signal(stacked), 1 / loadings.shape[1])


def _update_state(stacked: Labels, width: int, state: State) -> tuple[State, float]:
    """Apply equations 9 to 18, and return the new state and the bound per label."""
    moments, truth_squares, truth_variance, truth_entropy = stacked.sum_blocks(
        _compute_moments, state
    )
    rank, old_noise = state.sources.rank, state.sources.noise[0]
    has_labels = stacked.rater_sizes > 0
    n_loadings, n_factors = int(has_labels.sum()) * rank, moments.n_items * rank

    covariance = np.zeros_like(moments.squares)
    precision = np.eye(rank) / state.loading_variance + moments.squares[has_labels] / old_noise
    covariance[has_labels], log_precision = invert_matrices(precision)
    loadings = multiply_vectors(covariance, moments.cross / old_noise)
    if width > 1:
        loadings = _center_loadings(loadings, covariance, stacked.rater_sizes, width)
    sources = SourceParameters(loadings, covariance, state.sources.noise)

    errors = moments.compute_squared_errors(sources).sum() + truth_variance
    squared_norms = np.einsum("ndd->", sources.compute_second_moments())
    noise = max(errors / stacked.n_labels, MIN_VARIANCE)
    signal = np.maximum(truth_squares / stacked.target_sizes, MIN_VARIANCE)
    loading_variance = squared_norms / n_loadings
    factor_variance = moments.factor_squares / n_factors
    bound = (
        compute_normal_log_density(errors, stacked.n_labels, noise)
        + compute_normal_log_density(truth_squares, stacked.target_sizes, signal)
        + compute_normal_log_density(moments.factor_squares, n_factors, factor_variance)
        + compute_normal_log_density(squared_norms, n_loadings, loading_variance)
        + truth_entropy
        + moments.factor_entropy
        + 0.5 * (n_loadings * np.log(2 * np.pi * np.e) - log_precision)
    )
    # Moving the scale of u into v preserves the bound and keeps u standard normal.
    loadings, covariance = loadings * np.sqrt(factor_variance), covariance * factor_variance
    sources = SourceParameters(loadings, covariance, np.full(len(has_labels), noise))
    return State(sources, signal, loading_variance * factor_variance), bound / stacked.n_labels


def _center_loadings(loadings: Floats, covariance: Floats, sizes: Integers, width: int) -> Floats:
    """Return the optimal loadings subject to a zero mean over each target's labels.

    Without the constraint, the factors absorb the correlation between an item's truths as error.
    """
    rank = loadings.shape[1]
    direction = sizes[:, None, None] * covariance
    excess = (sizes[:, None] * loadings).reshape(-1, width, rank).sum(axis=0)
    gram = (sizes[:, None, None] * direction).reshape(-1, width, rank, rank).sum(axis=0)
    multiplier = multiply_vectors(invert_matrices(gram)[0], excess)
    return loadings - multiply_vectors(direction, np.tile(multiplier, (len(sizes) // width, 1)))


def _compute_moments(block: Block, state: State) -> tuple[FactorMoments, Floats, float, float]:
    inference = FactorInference(block, state.sources, state.signal)
    truths, moments = inference.compute_moments()
    return (
        moments,
        block.sum_by_target(truths**2 + inference.variance),
        np.sum(inference.variance * block.sizes),
        0.5 * np.log(2 * np.pi * np.e * np.delete(inference.variance, block.gold_units)).sum(),
    )
