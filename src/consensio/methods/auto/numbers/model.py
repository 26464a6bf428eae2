"""The fitted model, from a block of labels to its estimates."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.engine.block import Block
from consensio.engine.method import Detail, Model
from consensio.engine.posterior import ContinuousPosterior
from consensio.methods.auto.numbers.blend import compute_plain_shift
from consensio.methods.auto.numbers.bounds import Bounds
from consensio.methods.auto.numbers.gold import GoldCorrection, RawEstimates
from consensio.methods.auto.numbers.raters import REWEIGHTING_COUNT, RaterParameters, UnitPosterior
from consensio.methods.auto.numbers.screening import remove_uninformative_labels
from consensio.methods.continuous.common.robust_scaler import RobustScaler, UnitScaling

# A unit's own scatter scales its variances, against this many labels of typical scatter.
_NOISE_PRIOR_COUNT, _DISAGREEMENT_PRIOR_COUNT = 10.0, 4.0


@dataclass(frozen=True)
class NumbersModel(Model):
    scaler: RobustScaler
    raters: RaterParameters
    plain_variance: float
    plain_weight: float
    common_variance: float  # of the raters' mean bias, which no label shows
    inflation: float  # of the variances, because the raters' precisions are estimates
    # The variance of the error that all raters share, for a unit of typical scatter.
    shared_error_variance: float
    # Whether a majority of identical labels is the answer, as it is for counts and transcriptions.
    uses_exact_majority: bool
    correction: GoldCorrection
    bounds: Bounds

    def predict(self, block: Block) -> ContinuousPosterior:
        block = remove_uninformative_labels(block, self.raters.is_uninformative)
        scaling = self.scaler.compute_scaling(block)
        mean, std = self.correction.correct_estimates(self._estimate_units(block, scaling))
        return self.bounds.clip_estimates(block, scaling.anchor, mean, std)

    def select_raters(self, indices: Integers) -> Self:
        return replace(self, raters=self.raters.select_raters(indices))

    def get_details(self) -> dict[str, Detail]:
        return {"group": Detail(("rater",), self.raters.group)}

    def compute_raw_estimates(self, block: Block) -> RawEstimates:
        """Estimate from the labels alone, even where the gold is known."""
        block = remove_uninformative_labels(block, self.raters.is_uninformative)
        return self._estimate_units(block, self.scaler.compute_scaling(block))

    def _estimate_units(self, block: Block, scaling: UnitScaling) -> RawEstimates:
        target, level = block.target, compute_slope_levels(block, self.scaler, scaling)
        posterior = UnitPosterior.from_anchors(
            scaling.standardize_block(block), level, self.raters, REWEIGHTING_COUNT
        )
        shift = self.plain_weight * compute_plain_shift(posterior, self.plain_variance)
        scatter = block.sum_by_unit(posterior.share * posterior.precision * posterior.residual**2)
        residual_dof = block.sum_by_unit(posterior.share * posterior.degrees_of_freedom)
        difficulty, disagreement = (
            (scatter + count) / (residual_dof + count)
            for count in (_NOISE_PRIOR_COUNT, _DISAGREEMENT_PRIOR_COUNT)
        )
        variance = self.inflation * difficulty * posterior.covariance[:, 0, 0]
        variance += shift**2 + self.common_variance
        shared = self.shared_error_variance * disagreement * self.raters.target_noise[target]
        mean = scaling.anchor + scaling.length * (posterior.mean[:, 0] + shift)
        if self.uses_exact_majority:
            mean = np.where(
                has_exact_majority(posterior.block, posterior.share), scaling.anchor, mean
            )
        level = (mean - self.scaler.center[target]) / self.scaler.spread[target]
        growth = scaling.error_factor**2
        return RawEstimates(target, mean, growth * variance, growth * shared, scaling.length, level)


def has_exact_majority(standard: Block, share: Floats | float) -> Mask:
    """Return whether most votes of each unit, and at least two, equal its anchor."""
    share = share * standard.get_ones()
    support = standard.sum_by_unit(share * (standard.value == 0))
    return np.asarray((support > 1) & (2 * support > standard.sum_by_unit(share)))


def compute_slope_levels(block: Block, scaler: RobustScaler, scaling: UnitScaling) -> Floats:
    """Return each anchor's distance from its target's center, in standard units.

    It is 0 where noise grows with size, because a bias there already acts as a slope about 0.
    """
    target = block.target
    level = (scaling.anchor - scaler.center[target]) / scaling.length
    return np.asarray(np.clip(level, -1e6, 1e6) * (scaler.length_growth[target] <= 0.5))
