"""A fitted ranking, and its tables of candidates and covariates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from consensio.core.arrays import Codes, Floats, Integers
from consensio.data.comparisons import ComparisonDataset
from consensio.methods.pairwise.comparisons import Comparisons
from consensio.methods.pairwise.fit import PairwiseModel
from consensio.methods.pairwise.intervals import Intervals, compute_intervals

RankMethod = Literal["auto", "bradley-terry"]
ScoreScale = Literal["logit", "elo"]
_ELO_MEAN, _ELO_PER_LOGIT = 1000.0, 400 / float(np.log(10))
_RANK_DECIMALS = 9  # Scores that differ only by rounding error share a rank.


@dataclass(frozen=True, eq=False)
class FittedRanking:
    dataset: ComparisonDataset
    model: PairwiseModel
    component: Codes  # each candidate's connected component, from 0 in order of decreasing size
    level: float
    scale: ScoreScale
    method: RankMethod
    converged: bool

    @cached_property
    def intervals(self) -> Intervals:
        """The scores, then the slopes, in logits."""
        return compute_intervals(self.model, self.dataset.comparisons, self.component, self.level)

    @property
    def units_per_logit(self) -> float:
        return _ELO_PER_LOGIT if self.scale == "elo" else 1.0

    @property
    def mean_score(self) -> float:
        """The mean of each component's scores, on `scale`."""
        return _ELO_MEAN if self.scale == "elo" else 0.0


def find_components(data: Comparisons) -> Codes:
    """Return each candidate's connected component, numbered in order of decreasing size."""
    edges = np.ones(len(data.left)), (data.left, data.right)
    graph = coo_array(edges, shape=(data.n_candidates,) * 2)
    component = connected_components(graph, directed=False)[1]
    order = np.argsort(-np.bincount(component), kind="stable")
    return np.asarray(np.argsort(order)[component], np.uint32)


def build_candidate_table(fitted: FittedRanking) -> pl.DataFrame:
    """Return a row for each candidate, sorted by component and rank."""
    data, component = fitted.dataset.comparisons, fitted.component
    count = data.n_candidates
    score, half_width = (values[:count] for values in fitted.intervals)
    lower, upper, rounded = score - half_width, score + half_width, score.round(_RANK_DECIMALS)
    unit, mean = fitted.units_per_logit, fitted.mean_score
    sizes = np.bincount(component)[component]
    return pl.DataFrame(
        {
            "candidate": fitted.dataset.candidates,
            "score": mean + unit * score,
            "lower": mean + unit * lower,
            "upper": mean + unit * upper,
            "rank": 1 + _count_greater(rounded, rounded, component),
            "best_rank": 1 + _count_greater(lower, upper, component),
            "worst_rank": sizes - _count_greater(-upper, -lower, component),
            "component": component.astype(np.int64) + 1,
            "n_comparisons": np.bincount(np.append(data.left, data.right), minlength=count),
        }
    ).sort("component", "rank", maintain_order=True)


def build_control_table(fitted: FittedRanking) -> pl.DataFrame:
    """Return each covariate's effect on the score, per unit of the input column."""
    scales = fitted.dataset.control_scales
    factor = fitted.units_per_logit / np.array([*scales.values()], np.float64)
    slope, half_width = (factor * x[fitted.model.n_candidates :] for x in fitted.intervals)
    return pl.DataFrame(
        {
            "control": pl.Series([*scales], dtype=pl.String),
            "slope": slope,
            "lower": slope - half_width,
            "upper": slope + half_width,
        }
    )


def _count_greater(values: Floats, thresholds: Floats, component: Codes) -> Integers:
    """Count, for each of `thresholds`, the `values` of the same component that exceed it."""
    distinct, codes = np.unique(np.append(values, thresholds), return_inverse=True)
    value_keys, threshold_keys = codes.reshape(2, -1) + component.astype(np.int64) * len(distinct)
    ends = np.cumsum(np.bincount(component))[component]
    return np.asarray(ends - np.searchsorted(np.sort(value_keys), threshold_keys, side="right"))
