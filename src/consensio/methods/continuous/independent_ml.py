"""Cai et al., section III-A: inverse variance weighting."""

from dataclasses import dataclass, replace

import numpy as np

from consensio.core.arrays import Floats
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.core.parameters import declare_float, declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.methods.continuous.common.scaling import (
    MIN_VARIANCE,
    Scaling,
    compute_squared_residuals,
)
from consensio.methods.continuous.common.weighted_mean import create_flat_prior
from consensio.methods.continuous.independent_vb import IndependentModel, compute_normal_log_density


@dataclass(frozen=True, kw_only=True)
class IndependentML(Method):
    """A noise variance for each rater, by maximum likelihood (Cai et al.).

    Rater j reports the truth plus normal noise of variance sigma_j^2. Truths and variances are
    optimized alternately, starting from the mean. The likelihood is unbounded as the estimates
    collapse onto one rater, so the variances have a floor, and more iterations can overfit.
    """

    name = "independent-ml"
    supported_kinds = CONTINUOUS_KINDS

    floor: float = declare_float(
        1e-3, "Minimum rater variance, relative to the pooled variance.", minimum=MIN_VARIANCE
    )
    max_iter: int = declare_max_iter(100)
    tol: float = declare_tolerance(1e-5)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        scaling = Scaling.fit(labels)
        standardized = labels.transform_blocks(scaling.standardize_block)

        def step(model: IndependentModel) -> tuple[IndependentModel, float]:
            squares = standardized.sum_blocks(_sum_squared_errors, model)
            noise = np.maximum(squares / labels.rater_sizes, self.floor)
            likelihood = compute_normal_log_density(squares, labels.rater_sizes, noise)
            return replace(model, noise=noise), likelihood / labels.n_labels

        initial = IndependentModel(
            scaling, np.ones(labels.n_raters), create_flat_prior(labels.n_targets)
        )
        return Fit.from_model(loop.run("ML", step, initial, self.max_iter, self.tol), labels)


def _sum_squared_errors(block: Block, model: IndependentModel) -> Floats:
    return block.sum_by_rater(compute_squared_residuals(block, model.compute_posterior(block)[0]))
