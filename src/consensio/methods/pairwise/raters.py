"""The raters' effects and their learned priors.

An *attentive* rater has a normally distributed discrimination and position bias. An inattentive one
ignores the candidates, and is random or one-sided. The mixture prevents such raters from shrinking
the scores and from widening the other raters' priors.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import betaln

from consensio.core.arrays import Floats
from consensio.methods.pairwise.statistics import RaterEffects, RaterSums

LEFT_RATES = np.array([0.5, 0.95, 0.05])  # of random, left-sided and right-sided raters
FIXED_VARIANCE = 1e-9  # of a prior that fixes its parameter at the mean
_INITIAL_VARIANCE, _MAX_VARIANCE = 0.1, 2.0
# Larger differences in weight made the order less accurate on real sets.
_MAX_DISCRIMINATION_VARIANCE = 0.05
_MAX_RANDOM_SHARE = 0.1  # relative to the attentive share
_TYPE_PRIOR_COUNTS = np.array([9.0, 0.5, 0.25, 0.25])  # attentive, then as in `LEFT_RATES`


class RaterPrior(NamedTuple):
    discrimination_variance: float
    bias_variance: float
    tie_mean: float  # of the log tie weight
    tie_variance: float
    type_shares: Floats  # (4,) attentive, random, left-sided and right-sided


class RaterModel(NamedTuple):
    effects: RaterEffects
    prior: RaterPrior
    types: Floats  # (raters, 4) probabilities, in the order of `prior.type_shares`
    counts: Floats  # (raters, 3) right wins, ties and left wins
    has_effects: bool  # If false, all raters are identical.
    has_sides: bool

    @classmethod
    def from_counts(cls, counts: Floats, has_effects: bool, has_sides: bool) -> Self:
        """Initialize the model from the (raters, 3) weighted outcome counts."""
        zeros, (losses, ties, wins) = np.zeros(len(counts)), counts.sum(axis=0)
        tie_weight = 2 * ties / max(losses + wins, 1)
        effects = RaterEffects(zeros + 1, zeros, zeros, zeros, zeros + tie_weight, zeros + 1)
        variance = _INITIAL_VARIANCE if has_effects else FIXED_VARIANCE
        bias_variance = variance if has_sides else FIXED_VARIANCE
        shares = _TYPE_PRIOR_COUNTS * [1, has_effects, *[has_effects and has_sides] * 2]
        # One-sided raters must not set the mean position bias, unless they are the majority.
        log_evidence = np.asarray(betaln(counts[:, 2] + 5, counts[:, 0] + 5) - betaln(5, 5))
        types = _classify_raters(log_evidence, counts, shares * [1, 0, 1, 1])
        if types[:, 0].mean() < 0.5:
            types = np.tile(np.eye(4)[0], (len(counts), 1))
        effects = effects._replace(attention=types[:, 0])
        prior = RaterPrior(
            variance, bias_variance, np.log(tie_weight + 1e-300), variance, shares / shares.sum()
        )
        return cls(effects, prior, types, counts, has_effects, has_sides)

    def update_effects(self, sums: RaterSums, update_attention: bool, step_size: float) -> Self:
        """Take `step_size` times a Newton step for every rater, then update the priors."""
        effects, prior = self.effects, self.prior
        types = self.types
        tie_weight, tie_mean, tie_variance = self._update_ties(sums, step_size)
        if not self.has_effects:
            effects = effects._replace(tie_weight=tie_weight)
            return self._replace(effects=effects, prior=prior._replace(tie_mean=tie_mean))
        discrimination_precision = (
            sums.discrimination_information + 1 / prior.discrimination_variance
        )
        bias_precision = sums.bias_information + 1 / prior.bias_variance
        determinant = discrimination_precision * bias_precision - sums.cross_information**2
        discrimination_variance, bias_variance = (
            bias_precision / determinant,
            discrimination_precision / determinant,
        )
        covariance = -sums.cross_information / determinant
        discrimination_offset = effects.discrimination - 1
        discrimination_gradient = (
            sums.discrimination_gradient - discrimination_offset / prior.discrimination_variance
        )
        bias_gradient = sums.bias_gradient - effects.bias / prior.bias_variance
        if update_attention:
            log_evidence = sums.log_likelihood - 0.5 * (
                discrimination_offset**2 / prior.discrimination_variance
                + effects.bias**2 / prior.bias_variance
                + np.log(determinant * prior.discrimination_variance * prior.bias_variance)
            )
            types = _classify_raters(log_evidence, self.counts, prior.type_shares)
            types = self.types + step_size * (types - self.types)
        attention = types[:, 0]
        discrimination_offset += step_size * np.clip(
            discrimination_variance * discrimination_gradient + covariance * bias_gradient, -1, 1
        )
        bias = effects.bias + step_size * np.clip(
            covariance * discrimination_gradient + bias_variance * bias_gradient, -1, 1
        )
        # Centering makes the scale of the scores and the mean position bias identifiable.
        discrimination_offset -= np.average(discrimination_offset, weights=attention + 1e-12)
        bias -= np.average(bias, weights=attention + 1e-12)
        shares = (types.sum(axis=0) + _TYPE_PRIOR_COUNTS) * (prior.type_shares > 0)
        # Small score differences are confounded with large ones that many raters ignore, so the
        # scores diverge if the share of random raters is unbounded.
        shares[1] = min(shares[1], _MAX_RANDOM_SHARE * shares[0])
        prior = RaterPrior(
            min(
                _estimate_variance(
                    discrimination_offset,
                    discrimination_variance,
                    prior.discrimination_variance,
                    attention,
                ),
                _MAX_DISCRIMINATION_VARIANCE,
            ),
            _estimate_variance(bias, bias_variance, prior.bias_variance, attention)
            if self.has_sides
            else FIXED_VARIANCE,
            tie_mean,
            tie_variance,
            shares / shares.sum(),
        )
        effects = RaterEffects(
            1 + discrimination_offset,
            discrimination_variance,
            bias,
            bias_variance,
            tie_weight,
            attention,
        )
        return self._replace(effects=effects, prior=prior, types=types)

    def _update_ties(self, sums: RaterSums, step_size: float) -> tuple[Floats, float, float]:
        """Return the tie weights, and the mean and variance of their logarithms' prior."""
        mean, prior_variance = self.prior.tie_mean, self.prior.tie_variance
        if not self.counts[:, 1].any():
            return self.effects.tie_weight, mean, prior_variance
        log_weight, information = np.log(self.effects.tie_weight), sums.tie_information
        variance = 1 / (information + 1 / prior_variance)
        gradient = sums.tie_gradient + information * (log_weight - mean)
        step = np.sum(gradient * variance) / (np.sum(information * variance) + prior_variance / 4)
        step = step_size * np.clip(step, -1, 1)
        gradient -= information * step
        mean += step
        log_weight += step_size * np.clip(mean + gradient * variance - log_weight, -1, 1)
        if self.has_effects:
            prior_variance = _estimate_variance(log_weight - mean, variance, prior_variance, 1.0)
        return np.exp(log_weight), mean, prior_variance


def _classify_raters(log_evidence: Floats, counts: Floats, shares: Floats) -> Floats:
    """Return (raters, 4) type probabilities, given the evidence for an attentive rater."""
    losses, _, wins = counts.T
    inattentive = np.outer(wins, np.log(LEFT_RATES)) + np.outer(losses, np.log1p(-LEFT_RATES))
    scores = np.where(shares > 0, np.column_stack([log_evidence, inattentive]), -np.inf)
    types = np.exp(scores - scores.max(axis=1, keepdims=True)) * shares
    return np.asarray(types / types.sum(axis=1, keepdims=True))


def _estimate_variance(
    offsets: Floats, variance: Floats, prior_variance: float, weight: Floats | float
) -> float:
    """MacKay's update of a prior variance, which converges faster than EM's."""
    degrees_of_freedom = np.sum(weight * (1 - variance / prior_variance))
    estimate = (np.sum(weight * offsets**2) + _INITIAL_VARIANCE) / (degrees_of_freedom + 1)
    return float(min(estimate, _MAX_VARIANCE))
