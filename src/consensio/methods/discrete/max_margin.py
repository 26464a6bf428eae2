"""Max-margin majority voting, the M3V of Tian and Zhu (2015)."""

from dataclasses import dataclass

import numpy as np
import scipy

from consensio.core.arrays import Floats
from consensio.core.kinds import CATEGORICAL_KINDS
from consensio.core.parameters import declare_float, declare_max_iter, declare_tolerance
from consensio.engine.block import Block
from consensio.engine.executor import Partitioned
from consensio.engine.labels import Labels
from consensio.engine.loop import Loop
from consensio.engine.method import Fit, Method
from consensio.methods.discrete.common import slots
from consensio.methods.discrete.common import weighted_votes as votes
from consensio.numerics.segments import sum_segments

# The assignments change after each round, so an exact solution is unnecessary.
_MAX_SOLVER_ITERATIONS = 15
_MIN_LOG = -300.0  # Avoids subnormal numbers, which are slow.


@dataclass(frozen=True, kw_only=True)
class MaxMargin(Method):
    """A weighted vote whose weights make each winner lead by a wide margin (M3V).

    With S(k) the summed weight of an item's votes for k, it minimises |weights|^2 / 2 plus
    `cost` times the sum over items of max_k (margin [k != y] + S(k) - S(y)), the maximum being
    smoothed. From the majority vote, it alternates L-BFGS on the weights with y = argmax S.
    """

    name = "max-margin"
    supported_kinds = CATEGORICAL_KINDS

    max_iter: int = declare_max_iter(100)
    tol: float = declare_tolerance(1e-6)
    cost: float = declare_float(1 / 16, "Weight of the hinge loss.", minimum=1e-6, maximum=100)
    margin: float = declare_float(
        1.0, "Required lead of the best class.", minimum=1e-3, maximum=100
    )
    softness: float = declare_float(
        0.1, "Smoothing of the maximum, in margins.", minimum=1e-3, maximum=10
    )

    def fit(self, labels: Labels, loop: Loop) -> Fit:
        def step(weights: Floats) -> tuple[Floats, float]:
            weights, loss = self._minimize_loss(
                labels, labels.map_blocks(votes.compute_assignments, weights), weights
            )
            return weights, -loss / labels.n_labels

        start = np.full(labels.n_raters, self.margin / 2)
        weights = loop.run("margins", step, start, self.max_iter, self.tol)
        return Fit.from_model(votes.WeightedVotes.from_weights(weights), labels)

    def _minimize_loss(
        self, labels: Labels, assignments: Partitioned[Floats], start: Floats
    ) -> tuple[Floats, float]:
        """Return improved (raters,) weights for fixed (slots,) `assignments`, and their loss."""
        # Curvature grows with a rater's label count. Preconditioning saves most of the iterations.
        scale = np.sqrt(1 + self.cost * labels.rater_sizes / self.margin)

        def compute_scaled_loss(point: Floats) -> tuple[float, Floats]:
            loss, gradient = self.compute_loss(labels, assignments, point / scale)
            return loss, gradient / scale

        result = scipy.optimize.minimize(
            compute_scaled_loss,
            start * scale,
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MAX_SOLVER_ITERATIONS, "ftol": 1e-7},
        )
        return result.x / scale, float(result.fun)

    def compute_loss(
        self, labels: Labels, assignments: Partitioned[Floats], weights: Floats
    ) -> tuple[float, Floats]:
        """Return the regularized loss and its (raters,) gradient."""
        hinge, gradient = labels.sum_blocks(self._compute_hinge, assignments, weights)
        return float(np.sum(weights**2)) / 2 + self.cost * hinge, weights + self.cost * gradient

    def _compute_hinge(
        self, block: Block, assignments: Floats, weights: Floats
    ) -> tuple[float, Floats]:
        starts, _, slot = block.candidates
        temperature = self.softness * self.margin
        scores = votes.compute_class_scores(block, weights)
        augmented = (scores + self.margin * (1 - assignments)) / temperature
        # Unlisted classes enter as one term. The gold class may be among them, without a margin.
        unlisted_gold = np.round(1 - sum_segments(starts, assignments))
        n_competitors = slots.count_unlisted_classes(block) - unlisted_gold
        with np.errstate(divide="ignore"):
            unlisted_score = np.logaddexp(
                np.log(n_competitors) + 1 / self.softness, np.log(unlisted_gold)
            )
        top = np.maximum(slots.compute_unit_maxima(block, augmented), unlisted_score)
        terms = np.exp(np.maximum(augmented - slots.repeat_per_slot(block, top), _MIN_LOG))
        total = sum_segments(starts, terms) + np.exp(unlisted_score - top)
        hinge = temperature * np.sum(top + np.log(total)) - np.sum(assignments * scores)
        gradient = terms / slots.repeat_per_slot(block, total) - assignments
        return float(hinge), block.sum_by_rater(gradient[slot])
