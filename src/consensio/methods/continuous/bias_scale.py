"""Kara, Genc, Aran and Akarun (2015): the consensus bias sensitive model, M-CBS."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats, Integers
from consensio.core.kinds import CONTINUOUS_KINDS
from consensio.core.parameters import declare_float, declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Detail, Fit, Method, Model, take_rows
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.continuous.common.scaling import (
    Scaling,
    compute_squared_residuals,
    compute_unit_means,
)

# The priors suit labels from about -3 to 3. This is the variance of a uniform on that range.
LABEL_VARIANCE = 3.0
PRECISION_SHAPE, PRECISION_RATE = 1.2, 0.9


@dataclass(frozen=True)
class BiasScaleModel(Model):
    """Rater parameters, in the units of `scaling`."""

    scaling: Scaling
    label_range: Floats  # (targets, 2) minimum and maximum
    sign: Floats  # a, (raters,)
    scale: Floats  # w
    bias: Floats  # b
    precision: Floats  # lambda
    noise: Floats  # 1 / lambda, corrected for the posterior variance of the truth

    def predict(self, block: Block) -> ContinuousPosterior:
        standardized = self.scaling.standardize_block(block)
        weight = self.precision[block.rater]
        variance = (
            block.sum_by_unit(weight**2 * self.noise[block.rater]) / block.sum_by_unit(weight) ** 2
        )
        return self.scaling.to_posterior(block, self.estimate_truths(standardized), variance)

    def correct_labels(self, block: Block) -> Floats:
        """Return the (labels,) values of a standardized block with sign, scale and bias removed."""
        gain = self.sign / self.scale
        return np.asarray(gain[block.rater] * block.value - self.bias[block.rater])

    def estimate_truths(self, block: Block) -> Floats:
        """Return the (units,) precision-weighted means of the corrected labels."""
        mean, _ = _pool_labels(block, self.correct_labels(block), self.precision)
        # New items can lie outside the fitted range, and then extend it.
        (low, high), unweighted = self.label_range[block.target].T, compute_unit_means(block)
        mean = np.clip(mean, np.minimum(low, unweighted), np.maximum(high, unweighted))
        mean[block.gold_units] = block.gold_values
        return mean

    def select_raters(self, rater_indices: Integers) -> Self:
        noise = self.noise.mean()
        defaults = {"sign": 1, "scale": 1, "bias": 0, "precision": 1 / noise, "noise": noise}
        tables = {
            name: take_rows(getattr(self, name), rater_indices, default)
            for name, default in defaults.items()
        }
        return type(self)(self.scaling, self.label_range, **tables)

    def get_details(self) -> dict[str, Detail]:
        """The offset and precision are in the labels' units if all targets share them."""
        unit = self.scaling.scale[0] if len(self.scaling.scale) == 1 else 1
        columns = {
            "sign": self.sign,
            "scale": self.scale,
            "offset": self.bias * unit,
            "precision": self.precision / unit**2,
        }
        return {name: Detail(("rater",), values) for name, values in columns.items()}


class RaterSums(NamedTuple):
    """The (raters,) sums over labels x and their truths y."""

    x: Floats
    y: Floats
    xx: Floats
    xy: Floats
    yy: Floats
    errors: Floats  # expected squared errors of the corrected labels


@dataclass(frozen=True, kw_only=True)
class BiasScale(Method):
    """A sign, scale, bias and precision for each rater (M-CBS, Kara et al.).

    Rater j reports a_j w_j (y + b_j + e), where a_j is 1 or -1 and e is normal with precision
    lambda_j. The scale w has a gamma prior with its mode at 1, the bias b a normal prior around 0,
    and the labels' precision lambda / w^2 a gamma prior. (On lambda itself, as published, that
    prior rewards stretching all truths.) The objective is the log posterior, maximized by
    coordinate ascent over these and the truths. This overestimates the best raters' precision, so
    the intervals use noise variances that are fitted alongside by EM.
    """

    name = "bias-scale"
    supported_kinds = CONTINUOUS_KINDS

    max_iter: int = declare_max_iter(500)
    tol: float = declare_tolerance(1e-5)
    scale_prior: float = declare_float(40, "Strength of the prior that scales are 1.", minimum=1e-3)
    bias_prior: float = declare_float(
        0.05, "Prior standard deviation of biases, for labels from -3 to 3.", minimum=1e-6
    )

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        scaling = _fit_prior_scaling(labels)
        standardized = labels.transform_blocks(scaling.standardize_block)

        def step(model: BiasScaleModel) -> tuple[BiasScaleModel, float]:
            sums = standardized.sum_blocks(_compute_sums, model)
            model, objective = self.update_parameters(model, sums, labels.rater_sizes)
            # Without gold the global sign is not identifiable, so the majority determines it.
            if not labels.n_gold and model.sign.sum() < 0:
                model = replace(model, sign=-model.sign, bias=-model.bias)
            return model, objective / labels.n_labels

        ones, label_range = np.ones(labels.n_raters), _compute_label_range(standardized)
        initial = BiasScaleModel(scaling, label_range, ones, ones, 0 * ones, ones, ones)
        # Reversed raters shrink the unweighted mean, and scales fitted to it converge slowly.
        initial = replace(initial, sign=step(initial)[0].sign)
        return Fit.from_model(loop.run("MAP", step, initial, self.max_iter, self.tol), labels)

    def update_parameters(
        self, model: BiasScaleModel, sums: RaterSums, n: Integers
    ) -> tuple[BiasScaleModel, float]:
        """Return the model and log posterior after one sweep, given the label counts `n`."""
        gap = model.sign / model.scale * sums.x - sums.y
        bias = model.precision * gap / (model.precision * n + self.bias_prior**-2)
        cross = sums.xy + bias * sums.x
        square = sums.yy + 2 * bias * sums.y + n * bias**2
        # Fixing the label precision instead of lambda reduces the scale's cubic to a quadratic,
        # and prevents a poor lambda from biasing every scale in the same direction.
        label_precision = model.precision / model.scale**2
        scale = self._solve_scale(label_precision * square, label_precision * abs(cross))
        residual = sums.xx - 2 * scale * abs(cross) + scale**2 * square
        # The gamma prior adds a fractional pseudo-count and a squared error.
        count, prior_error = n + 2 * (PRECISION_SHAPE - 1), 2 * PRECISION_RATE
        label_precision = count / (residual + prior_error)
        log_posterior = (
            count / 2 * (np.log(label_precision) - 1)
            + self.scale_prior * (np.log(scale) - scale + 1)
            - (bias / self.bias_prior) ** 2 / 2
        )
        model = replace(
            model,
            sign=np.where(cross < 0, -1.0, 1.0),
            scale=scale,
            bias=bias,
            precision=label_precision * scale**2,
            noise=(sums.errors + prior_error / scale**2) / count,
        )
        return model, float(log_posterior.sum())

    def _solve_scale(self, square: Floats, cross: Floats) -> Floats:
        """Return the positive root of square w^2 + (prior - cross) w = prior, stably."""
        prior, linear = self.scale_prior, self.scale_prior - cross
        half = (abs(linear) + np.sqrt(linear**2 + 4 * prior * np.maximum(square, 0))) / 2
        return np.asarray(np.divide(half, square, out=prior / half, where=linear < 0))


def _fit_prior_scaling(labels: Labels) -> Scaling:
    scaling = Scaling.fit(labels)
    squares, sizes = labels.sum_blocks(_sum_squares, scaling.center)
    variance = squares / sizes / LABEL_VARIANCE
    return replace(scaling, scale=np.sqrt(np.where(variance > 0, variance, 1)))


def _sum_squares(block: Block, center: Floats) -> tuple[Floats, Floats]:
    squares = block.sum_by_unit(compute_squared_residuals(block, center[block.target]))
    return block.sum_by_target(squares), block.sum_by_target(block.sizes.astype(float))


def _compute_label_range(labels: Labels) -> Floats:
    extents = np.max(labels.executor.collect_parts(labels.map_blocks(_compute_extents)), axis=0)
    return np.stack([-extents[0], extents[1]], axis=1)


def _compute_extents(block: Block) -> Floats:
    """Return the (2, targets) maximum distances of standardized labels below and above 0."""
    extents, target = np.zeros((2, block.n_targets)), block.repeat_per_label(block.target)
    np.maximum.at(extents[0], target, -block.value)
    np.maximum.at(extents[1], target, block.value)
    return extents


def _pool_labels(block: Block, values: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """Return the (units,) weighted means of `values` and their variances."""
    weight = precision[block.rater]
    variance = 1 / block.sum_by_unit(weight)
    return variance * block.sum_by_unit(weight * values), variance


def _compute_sums(block: Block, model: BiasScaleModel) -> RaterSums:
    x, y = block.value, block.repeat_per_label(model.estimate_truths(block))
    corrected = model.correct_labels(block)
    mean, variance = _pool_labels(block, corrected, 1 / model.noise)
    mean[block.gold_units], variance[block.gold_units] = block.gold_values, 0
    errors = (corrected - block.repeat_per_label(mean)) ** 2 + block.repeat_per_label(variance)
    return RaterSums(*map(block.sum_by_rater, (x, y, x * x, x * y, y * y, errors)))
