"""Build and fit coded comparisons."""

from typing import NamedTuple

import numpy as np

from benchmarks.comparisons import Scenario, simulate_columns
from consensio.engine.executor import Executor
from consensio.engine.loop import Loop
from consensio.methods.pairwise.comparisons import Comparisons
from consensio.methods.pairwise.fit import PairwiseModel, fit_pairwise
from consensio.methods.pairwise.intervals import compute_intervals


class Fit(NamedTuple):
    model: PairwiseModel
    estimate: np.ndarray
    half_width: np.ndarray


def build_comparisons(left, right, outcome, rater=None, item=None, controls=None):
    row_count = len(left)
    left, right = np.array(left, np.uint32), np.array(right, np.uint32)
    rater = np.zeros(row_count, np.uint32) if rater is None else np.array(rater, np.uint32)
    return Comparisons(
        n_candidates=int(max(left.max(), right.max())) + 1,
        n_raters=int(rater.max()) + 1,
        left=left,
        right=right,
        outcome=np.array(outcome, np.int8),
        rater=rater,
        weight=np.ones(row_count),
        controls=np.zeros((row_count, 0)) if controls is None else controls,
        item=None if item is None else np.array(item, np.uint32),
        has_sides=True,
    )


def simulate_data(seed=0, **settings):
    """Return comparisons, and the true scores minus their mean."""
    columns, scores = simulate_columns(Scenario(**settings), seed)
    winner = columns.pop("winner")
    outcome = (winner == "left").astype(int) - (winner == "right")
    return build_comparisons(outcome=outcome, **columns), scores - scores.mean()


def fit_data(data, component=None, thread_count=1, **options):
    """Fit the model with 90% intervals, and assert that it converged."""
    model = fit_pairwise(data, Executor(thread_count), loop := Loop(), **options)
    assert loop.converged
    component = np.zeros(data.n_candidates) if component is None else component
    return Fit(model, *compute_intervals(model, data, component.astype(np.uint32), 0.9))
