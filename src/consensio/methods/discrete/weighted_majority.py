"""Weighted majority vote, with weights that are given or learned as in Li and Yu (2014)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from consensio.core.arrays import Floats
from consensio.core.diagnostics import Diagnostic
from consensio.core.formatting import format_list
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.parameters import declare_max_iter, declare_parameter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.methods.discrete.common.weighted_votes import WeightedVotes, compute_assignments

Pairs = tuple[tuple[str, float], ...]
Weights = str | Mapping[Any, float] | Pairs

_LEARNED = "learned"
_UNLISTED_WEIGHT = 1.0
_MAX_WEIGHT = 1e12


def _parse_weights(value: Any) -> Weights:
    """Convert to sorted (name, weight) pairs, which unlike a mapping are hashable."""
    if isinstance(value, str):
        if value.strip().lower() == _LEARNED:
            return _LEARNED
        entries = (entry.rsplit(":", 1) for entry in value.split(","))
        value = [(name.strip(), weight) for name, weight in entries]
    pairs = []
    for entry in value.items() if hasattr(value, "items") else value:
        name, weight = entry
        if isinstance(entry, str) or name == "" or not abs(float(weight)) <= _MAX_WEIGHT:
            raise ValueError
        pairs.append((str(name), float(weight)))
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError
    return tuple(sorted(pairs))


@dataclass(frozen=True, kw_only=True)
class WeightedMajority(Method):
    """The answer whose voters weigh most, with weights that are learned or given.

    Learning starts from the majority vote. With K classes, each iteration sets a rater's weight to
    K * agreement - 1, where agreement with the current labels has add-one smoothing. The
    objective, a mean square of the weights, never decreases.

    Given weights are used as they are, and unlisted raters have weight 1. A name that matches no
    rater produces a diagnostic, not an error, because that rater may label only other targets.
    """

    name = "weighted-majority"
    supported_kinds = CATEGORICAL_KINDS

    weights: Weights = declare_parameter(  # noqa: RUF009 (it returns a field)
        cast(Weights, _LEARNED),
        "Raters' weights, such as ann:2,bob:0.5. Raters who are not listed weigh 1.",
        f"'{_LEARNED}', or one number of magnitude at most {_MAX_WEIGHT:g} for each rater named, "
        "as a mapping or as in ann:2,bob:0.5",
        _parse_weights,
    )
    max_iter: int = declare_max_iter(100)
    tol: float = declare_tolerance(1e-7)

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        if not isinstance(self.weights, str):
            return _fit_given_weights(labels, dict(self.weights))
        trials = labels.rater_sizes + 2

        def step(weights: Floats) -> tuple[Floats, float]:
            agreements = labels.sum_blocks(_count_agreements, weights)
            weights = labels.n_classes * (agreements + 1) / trials - 1
            return weights, np.sum(trials * (weights / labels.n_classes) ** 2) / labels.n_labels

        weights = loop.run("reweighting", step, np.ones(labels.n_raters), self.max_iter, self.tol)
        return Fit.from_model(WeightedVotes.from_weights(weights), labels)


def _count_agreements(block: Block, weights: Floats) -> Floats:
    return block.sum_by_rater(compute_assignments(block, weights)[block.candidates.slot])


def _fit_given_weights(labels: Labels, given: dict[str, float]) -> Fit:
    weights = np.array([given.get(name, _UNLISTED_WEIGHT) for name in labels.rater_names])
    model = WeightedVotes(weights, _UNLISTED_WEIGHT)
    unmatched = sorted(given.keys() - set(labels.rater_names))
    fit = Fit.from_model(model, labels)
    if not unmatched:
        return fit
    diagnostic = Diagnostic(
        "unmatched-rater-weights",
        "Some weights match no rater in a target group, and are unused there: "
        f"{format_list(unmatched)}.",
    )
    return replace(fit, diagnostics=(diagnostic,))
