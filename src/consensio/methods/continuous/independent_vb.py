"""Cai et al., section IV-A: variational Bayes for raters with independent noise."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.core.parameters import declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common.scaling import (
    MIN_VARIANCE,
    Scaling,
    compute_squared_residuals,
    compute_unit_means,
)
from consensio.methods.continuous.common.weighted_mean import compute_weighted_posterior


@dataclass(frozen=True)
class IndependentModel(Model):
    """Raters with independent noise. Variances are in standard units."""

    scaling: Scaling
    noise: Floats  # sigma^2, (raters,)
    signal: Floats  # tau^2, (targets,); infinite for a flat prior

    def predict(self, block: Block) -> ContinuousPosterior:
        return self.scaling.to_posterior(
            block, *self.compute_posterior(self.scaling.standardize_block(block))
        )

    def compute_posterior(self, block: Block) -> tuple[Floats, Floats]:
        """Equations 5 and 6: return the (units,) means and variances of a standardized block."""
        return compute_weighted_posterior(block, self.noise, self.signal)

    def select_raters(self, rater_indices: Integers) -> Self:
        return replace(self, noise=take_rows(self.noise, rater_indices, self.noise.mean()))

    def get_details(self) -> dict[str, Detail]:
        return {"weight": Detail(("rater",), 1 / self.noise)}


class Moments(NamedTuple):
    noise: Floats  # expected squared errors, (raters,)
    signal: Floats  # expected squared truths, (targets,)
    entropy: float


@dataclass(frozen=True, kw_only=True)
class IndependentVB(Method):
    """A noise variance for each rater, by variational Bayes (Cai et al.).

    The truth y is normal around its target's center with variance tau^2, and rater j reports y
    plus normal noise of variance sigma_j^2. The objective is the variational bound on the log
    likelihood of the standardized labels. It never decreases.
    """

    name = "independent-vb"
    supported_kinds = CONTINUOUS_KINDS

    max_iter: int = declare_max_iter(500)
    tol: float = declare_tolerance(1e-6)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        scaling = Scaling.fit(labels)
        standardized = labels.transform_blocks(scaling.standardize_block)

        def step(model: IndependentModel) -> tuple[IndependentModel, float]:
            moments = standardized.sum_blocks(_compute_moments, model)
            noise = np.maximum(moments.noise / labels.rater_sizes, MIN_VARIANCE)
            signal = np.maximum(moments.signal / labels.target_sizes, MIN_VARIANCE)
            bound = (
                compute_normal_log_density(moments.noise, labels.rater_sizes, noise)
                + compute_normal_log_density(moments.signal, labels.target_sizes, signal)
                + moments.entropy
            )
            return IndependentModel(scaling, noise, signal), bound / labels.n_labels

        initial = IndependentModel(
            scaling, np.ones(labels.n_raters), estimate_initial_signal(standardized)
        )
        return Fit.from_model(loop.run("VB", step, initial, self.max_iter, self.tol), labels)


def estimate_initial_signal(standardized: Labels) -> Floats:
    """Return the (targets,) variances of the unit means."""
    squares = standardized.sum_blocks(
        lambda block: block.sum_by_target(compute_unit_means(block) ** 2)
    )
    return np.asarray(np.maximum(squares / standardized.target_sizes, MIN_VARIANCE))


def compute_normal_log_density(
    squares: Floats | float, count: Integers | int, variance: Floats | float
) -> float:
    """Return the log density of groups of `count` zero-mean normals with sums of `squares`."""
    return -0.5 * float(np.sum(squares / variance + np.log(2 * np.pi * variance) * count))


def _compute_moments(block: Block, model: IndependentModel) -> Moments:
    mean, variance = model.compute_posterior(block)
    return Moments(
        block.sum_by_rater(
            compute_squared_residuals(block, mean) + block.repeat_per_label(variance)
        ),
        block.sum_by_target(mean**2 + variance),
        0.5 * np.log(2 * np.pi * np.e * np.delete(variance, block.gold_units)).sum(),
    )
