"""The mean and the median, with intervals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from consensio.core.arrays import Floats, Integers
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method, Model
from consensio.engine.posterior import INTERVAL_COVERAGE, ContinuousPosterior
from consensio.methods.continuous.common import robust
from consensio.methods.continuous.common.scaling import (
    Scaling,
    compute_squared_residuals,
    compute_unit_means,
)

# A unit's variance is shrunk toward its target's by this many pseudo-labels, so that one label, or
# two equal labels, do not give a zero-width interval.
_PRIOR_LABEL_COUNT = 2


@dataclass(frozen=True, kw_only=True)
class Mean(Method):
    """The plain average, with its standard error."""

    name = "mean"
    supported_kinds = CONTINUOUS_KINDS

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        return Fit.from_model(MeanModel(Scaling.fit(labels).scale), labels)


@dataclass(frozen=True, kw_only=True)
class Median(Method):
    """The middle label, which is robust to outliers."""

    name = "median"
    supported_kinds = CONTINUOUS_KINDS

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        return Fit.from_model(MedianModel(robust.fit_robust_scaling(labels).scale), labels)


@dataclass(frozen=True)
class MeanModel(Model):
    scale: Floats  # (targets,)

    def select_raters(self, rater_indices: Integers) -> Self:
        return self

    def predict(self, block: Block) -> ContinuousPosterior:
        mean = compute_unit_means(block)
        squares = block.sum_by_unit(compute_squared_residuals(block, mean))
        return _build_posterior(block, mean, squares, self.scale, 1.0)


@dataclass(frozen=True)
class MedianModel(Model):
    scale: Floats  # (targets,)

    def select_raters(self, rater_indices: Integers) -> Self:
        return self

    def predict(self, block: Block) -> ContinuousPosterior:
        median = robust.compute_unit_medians(block, block.value)
        distances = np.abs(block.value - block.repeat_per_label(median))
        spread = robust.compute_unit_medians(block, distances) / robust.NORMAL_MAD
        # For normal labels the median has pi / 2 times the mean's variance; up to two, they match.
        variance_ratio = np.where(block.sizes > 2, np.pi / 2, 1)
        return _build_posterior(block, median, block.sizes * spread**2, self.scale, variance_ratio)


def _build_posterior(
    block: Block, center: Floats, squares: Floats, scale: Floats, variance_ratio: Floats | float
) -> ContinuousPosterior:
    degrees_of_freedom = block.sizes - 1 + _PRIOR_LABEL_COUNT
    variance = (squares + _PRIOR_LABEL_COUNT * scale[block.target] ** 2) / degrees_of_freedom
    std = np.sqrt(variance_ratio * variance / block.sizes)
    # The prior variance is known, not estimated, so it counts twice in the t quantile.
    distinct, inverse = np.unique(degrees_of_freedom + _PRIOR_LABEL_COUNT, return_inverse=True)
    quantile = scipy.special.stdtrit(distinct, (1 + INTERVAL_COVERAGE) / 2)[inverse]
    half_width = np.asarray(quantile * std, float)
    return ContinuousPosterior(center, std, center - half_width, center + half_width)
