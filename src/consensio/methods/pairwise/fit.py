"""Bradley-Terry with ties (Davidson 1970), a learned prior and rater effects, by Newton steps.

For rater r, eta = a_r (s_left - s_right + slopes . covariates) + b + b_r. A left win, a right win
and a tie have the weights exp(eta / 2), exp(-eta / 2) and t_r.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats
from consensio.engine.executor import Executor, Partitioned
from consensio.engine.loop import Loop
from consensio.methods.pairwise.comparisons import Comparisons
from consensio.methods.pairwise.raters import FIXED_VARIANCE, RaterModel
from consensio.methods.pairwise.statistics import (
    RaterSums,
    RowTerms,
    compute_statistics,
    multiply_information,
)
from consensio.numerics.conjugate_gradients import solve_systems

# With more coefficients, systems are solved by conjugate gradients, and variances are diagonal.
MAX_DENSE_SIZE = 800
_MAX_ITERATION_COUNT, _MAX_STEP, _MIN_STEP_SIZE = 200, 2.0, 0.1
_SOLVER_TOLERANCE = 0.05  # of conjugate gradients, relative to the gradient
_TOLERANCE = 0.02  # the largest step, in posterior standard deviations
_WARM_UP_COUNT = 2  # iterations before raters are classified as attentive or inattentive
_SLOPE_VARIANCE, _BIAS_VARIANCE = 4.0, 0.25
# If one order explains every outcome, the estimate of the prior variance is unbounded.
_MAX_SCORE_VARIANCE = 36.0
# If fewer winners are on one side, the input lists the winner first or last.
_MIN_SIDE_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class PairwiseModel:
    n_candidates: int
    coefficients: Floats  # the scores, the covariates' slopes, and the mean position bias
    variance: Floats  # (coefficients,)
    covariance: Floats  # (coefficients, coefficients), or (0, 0) above `MAX_DENSE_SIZE`
    score_variance: float  # of the prior
    raters: RaterModel
    residual: Floats  # (comparisons,) the log likelihood's derivative by eta, weighted by attention

    @property
    def scores(self) -> Floats:
        return self.coefficients[: self.n_candidates]

    @property
    def slopes(self) -> Floats:
        return self.coefficients[self.n_candidates : -1]

    def compute_prior_precision(self) -> Floats:
        """Return the (coefficients,) diagonal of the prior's precision matrix."""
        precision = np.full(len(self.coefficients), 1 / _SLOPE_VARIANCE)
        precision[: self.n_candidates] = 1 / self.score_variance
        precision[-1] = 1 / (_BIAS_VARIANCE if self.raters.has_sides else FIXED_VARIANCE)
        return precision


class _State(NamedTuple):
    model: PairwiseModel
    iteration: int
    step_size: float  # the fraction of the Newton step and of the variance update that is applied
    standardized_step: Floats  # the last full Newton step, in posterior standard deviations


def fit_pairwise(
    data: Comparisons, executor: Executor, loop: Loop, *, rater_effects: bool = True
) -> PairwiseModel:
    """Fit the model. Without `rater_effects`, raters are identical and have no position bias."""
    start = _initialize_model(data, rater_effects)
    blocks = Partitioned[Comparisons](data.split_blocks())
    terms = Partitioned[RowTerms]([None] * len(blocks.parts))

    def run_iteration(state: _State) -> tuple[_State, float]:
        state = _update_state(state, executor, blocks, terms)
        return state, _measure_change(state)

    state = _State(start, 0, 1.0, np.zeros_like(start.coefficients))
    state = loop.run_schedule("scores", run_iteration, state, _MAX_ITERATION_COUNT, _TOLERANCE)
    loop.require_convergence(_measure_change(state) < _TOLERANCE)
    residual = np.concatenate([part.residual for part in terms.parts])
    return replace(state.model, residual=residual)


def _initialize_model(data: Comparisons, rater_effects: bool) -> PairwiseModel:
    counts = data.count_outcomes()
    losses, _, wins = counts.sum(axis=0)
    has_both_winners = bool(min(losses, wins) > _MIN_SIDE_SHARE * (losses + wins))
    has_sides = rater_effects and data.has_sides and has_both_winners
    raters = RaterModel.from_counts(counts, rater_effects and data.n_raters > 1, has_sides)
    size = data.n_candidates + data.controls.shape[1] + 1
    covariance = np.zeros((size if size <= MAX_DENSE_SIZE else 0,) * 2)
    return PairwiseModel(
        data.n_candidates, np.zeros(size), np.zeros(size), covariance, 1.0, raters, np.zeros(0)
    )


def _measure_change(state: _State) -> float:
    is_warm = state.iteration > _WARM_UP_COUNT + 1
    return float(np.abs(state.standardized_step).max()) if is_warm else np.inf


def _update_state(
    state: _State,
    executor: Executor,
    blocks: Partitioned[Comparisons],
    terms: Partitioned[RowTerms],
) -> _State:
    """Take one Newton step for the coefficients and the raters, and store the row `terms`."""
    model, n = state.model, state.model.n_candidates
    effects = np.column_stack(model.raters.effects)
    posterior = model.coefficients, model.variance, model.covariance
    gradient, information, rater_sums = executor.update_blocks(
        compute_statistics, terms, blocks, *posterior, effects
    )
    precision = model.compute_prior_precision()
    gradient -= precision * model.coefficients
    if len(covariance := model.covariance):
        covariance = np.asarray(np.linalg.inv(information + information.T + np.diag(precision)))
        direction, variance = np.einsum("ij,j->i", covariance, gradient), covariance.diagonal()
    else:
        variance = 1 / (2 * information[0] + precision)

        def multiply_precision(vectors: Floats) -> Floats:
            product = executor.sum_blocks(multiply_information, blocks, terms, effects, vectors[0])
            return product + precision * vectors

        tolerance = _SOLVER_TOLERANCE * np.sqrt(np.mean(gradient**2 * variance))
        direction = solve_systems(
            multiply_precision, gradient[None], 1 / variance[None], max_iter=50, tol=tolerance
        )[0]
    standardized_step = direction / np.sqrt(variance)
    step_size = _adapt_step_size(state, standardized_step)
    direction *= step_size / max(1, np.abs(direction).max() / _MAX_STEP)
    coefficients = model.coefficients + direction
    degrees_of_freedom = n - variance[:n].sum() / model.score_variance
    score_variance = (np.sum(coefficients[:n] ** 2) + 1) / (degrees_of_freedom + 1)
    model = replace(
        model,
        coefficients=coefficients,
        variance=model.variance + step_size * (variance - model.variance),
        covariance=model.covariance + step_size * (covariance - model.covariance),
        score_variance=float(min(score_variance, _MAX_SCORE_VARIANCE)),
        raters=model.raters.update_effects(
            RaterSums(*rater_sums.T), state.iteration >= _WARM_UP_COUNT, step_size
        ),
    )
    return _State(model, state.iteration + 1, step_size, standardized_step)


def _adapt_step_size(state: _State, standardized_step: Floats) -> float:
    """Halve the step size if the largest element of the step reverses, and otherwise increase it.

    Newton steps ignore that the variances and rater effects depend on the scores. With nearly
    deterministic outcomes, that dependence makes full steps oscillate.
    """
    index = np.abs(standardized_step).argmax()
    current, previous = standardized_step[index], state.standardized_step[index]
    if current * previous < 0 and abs(current) > abs(previous) / 2:
        return max(state.step_size / 2, _MIN_STEP_SIZE)
    return min(state.step_size * 1.1, 1.0)
