"""Fit a logistic layer to gold that may not be a random sample.

Most gold consists of corrections, confirmations, easy or doubtful units, or some classes only. So a
unit with true class y is taken to enter the gold with a probability proportional to exp(g . s(y)),
where s is empty (a random sample), says whether y is the consensus, is the class itself, or is the
rank of the unit's confidence. The likelihood is that of the gold units *and* their classes,
normalised over a reference sample of all units, so the distribution of the units also informs g.
The layer is the average over these selection models by their Laplace evidence, without g.
"""

from typing import NamedTuple

import numpy as np

from consensio.core.arrays import Floats, Integers, Mask
from consensio.methods.continuous.common.robust import compute_ranks

# The prior log odds relative to a random sample, and the prior standard deviation of g.
_PRIORS = {"random": (0, 1), "correctness": (-1, 2), "class": (-2, 3), "confidence": (-2, 6)}
# Selected gold determines the layer only by extrapolation, so its prior is this much tighter. The
# evidence also allows for the full layer, at these odds, or its fit would pass for randomness.
_SELECTED_PRECISION_FACTOR, _FULL_LAYER_LOG_ODDS = 30, -3
_MAX_ITERATION_COUNT, _MAX_HALVING_COUNT, _TOLERANCE = 20, 10, 1e-3


class Examples(NamedTuple):
    """Gold and reference units, each with a run of slots for its classes."""

    starts: Integers  # (units + 1,) into the slots
    is_gold: Mask  # (units,)
    base_score: Floats  # (slots,) the log probability without the layer
    design: Floats  # (slots, coefficients)
    class_columns: Floats  # (slots, classes) indicators
    probability: Floats  # (slots,) without the layer
    is_truth: Floats  # (slots,) of the gold units

    def expand_units(self, per_unit: Floats) -> Floats:
        return np.repeat(per_unit, np.diff(self.starts), axis=0)

    def sum_units(self, per_slot: Floats) -> Floats:
        return np.add.reduceat(per_slot, self.starts[:-1], axis=0)

    def compute_log_softmax(self, scores: Floats) -> Floats:
        scores = scores - self.expand_units(np.maximum.reduceat(scores, self.starts[:-1]))
        return np.asarray(scores - self.expand_units(np.log(self.sum_units(np.exp(scores)))))

    def center_columns(self, columns: Floats, probability: Floats) -> Floats:
        return columns - self.expand_units(self.sum_units(probability[:, None] * columns))


def fit_selection_models(
    examples: Examples, precision: Floats, rater_feature: int
) -> tuple[Floats, Floats, dict[str, float]]:
    """Return the layer's coefficients, their covariance, and each selection model's probability.

    `precision` is the prior's for a random sample. The feature at index `rater_feature` is computed
    from the gold itself, so it is used only for a random sample.
    """
    confidence = np.maximum.reduceat(examples.probability, examples.starts[:-1])
    rank = compute_ranks(confidence.round(9), confidence[~examples.is_gold].round(9))
    is_top = examples.probability >= examples.expand_units(confidence)
    columns = {
        "random": examples.design[:, :0],
        "correctness": is_top.astype(float)[:, None],
        "class": examples.class_columns,
        "confidence": examples.expand_units(rank - 0.5)[:, None],
    }
    selected_precision = precision * _SELECTED_PRECISION_FACTOR
    selected_precision[rater_feature] = 1e6
    # A random sample may also show that only the confidence needs a correction.
    calibration_precision = np.append(precision[0], selected_precision[1:])
    names, models, evidence = [], [], []
    for name, (prior_log_odds, deviation) in _PRIORS.items():
        selection_precision = np.full(columns[name].shape[1], deviation**-2.0)
        tight_precision = calibration_precision if name == "random" else selected_precision
        fits = [
            _maximize_posterior(examples, columns[name], np.append(prior, selection_precision))
            for prior in (tight_precision, precision)
        ]
        names += [name, name]
        models += [fits[0], fits[1 if name == "random" else 0]]
        full_log_odds = prior_log_odds + _FULL_LAYER_LOG_ODDS * (name != "random")
        evidence += [fits[0][1] + prior_log_odds, fits[1][1] + full_log_odds]
    posterior = np.exp(np.array(evidence) - max(evidence))
    posterior /= posterior.sum()
    by_name = {name: float(posterior[np.equal(names, name)].sum()) for name in _PRIORS}
    size = len(precision)
    modes = np.array([mode[:size] for mode, _, _ in models])
    within = [np.linalg.inv(information)[:size, :size] for _, _, information in models]
    mean = posterior @ modes
    between = (modes - mean).T * posterior @ (modes - mean)
    return mean, np.tensordot(posterior, within, 1) + between, by_name


def compute_held_out_scores(examples: Examples, coefficients: Floats, covariance: Floats) -> Floats:
    """Return (slots,) scores after one Newton step that removes the unit's own gold."""
    scores = examples.base_score + examples.design @ coefficients
    residual = examples.is_truth - np.exp(examples.compute_log_softmax(scores))
    step = examples.sum_units(residual[:, None] * examples.design) @ covariance
    return np.asarray(scores - np.einsum("ij,ij->i", examples.design, examples.expand_units(step)))


def _maximize_posterior(
    examples: Examples, selection: Floats, precision: Floats
) -> tuple[Floats, float, Floats]:
    """Return the mode by Fisher scoring with step halving, the log evidence and the information."""
    layer_size, gold_count = examples.design.shape[1], examples.is_gold.sum()
    in_gold = examples.expand_units(examples.is_gold.astype(float))
    observed = examples.is_truth * in_gold

    def evaluate_point(point: Floats) -> tuple[float, Floats, Floats]:
        """Return the log posterior, its gradient and the Fisher information."""
        layer = examples.base_score + examples.design @ point[:layer_size]
        log_probability = examples.compute_log_softmax(layer)
        joint = log_probability + selection @ point[layer_size:]
        scores = examples.center_columns(examples.design, np.exp(log_probability))
        scores = np.hstack([scores, selection])
        reference = np.exp(joint - joint.max()) * (1 - in_gold)
        log_normalizer = np.log(reference.sum() + 1e-300) + joint.max()
        reference /= reference.sum() + 1e-300
        scores -= reference @ scores
        value = observed @ joint - gold_count * log_normalizer - precision @ point**2 / 2
        # The information in the gold units' classes, and that in which units they are.
        conditional = np.exp(examples.compute_log_softmax(joint))
        unit_scores = examples.sum_units(conditional[:, None] * scores)
        within = scores - examples.expand_units(unit_scores)
        information = (within * (conditional * in_gold)[:, None]).T @ within
        unit_weight = gold_count * examples.sum_units(reference)
        information += (unit_scores * unit_weight[:, None]).T @ unit_scores
        return float(value), observed @ scores - precision * point, information + np.diag(precision)

    point = np.zeros(len(precision))
    value, gradient, information = evaluate_point(point)
    for _ in range(_MAX_ITERATION_COUNT):
        step = np.linalg.solve(information, gradient)
        if step @ gradient < _TOLERANCE:
            break
        for _ in range(_MAX_HALVING_COUNT):
            trial = evaluate_point(point + step)
            if trial[0] >= value:
                point, (value, gradient, information) = point + step, trial
                break
            step /= 2
    log_determinant = np.linalg.slogdet(information)[1] - np.log(precision).sum()
    return point, float(value - log_determinant / 2), information
