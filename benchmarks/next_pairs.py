"""Measure the comparisons that `select_pairs` saves: python -m benchmarks.next_pairs

Accuracy is the mean Kendall's tau to the true scores. The saving is 1 - budget / n, where random
pairs need n comparisons to equal the accuracy of the selected pairs at the budget.
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy.special import expit
from scipy.stats import kendalltau

from consensio.analysis.ranking import find_components
from consensio.analysis.ranking_pairs import select_pairs
from consensio.engine.executor import Executor
from consensio.engine.loop import Loop
from consensio.methods.pairwise.comparisons import LEFT, RIGHT, Comparisons
from consensio.methods.pairwise.fit import fit_pairwise

CANDIDATE_COUNT, BUDGET, ROUND_SIZE = 50, 1_000, 100
SCORE_DEVIATIONS = (0.5, 1.0, 2.0)
RANDOM_BUDGETS = (700, 1_000, 1_300, 1_700, 2_200, 3_000)


class Simulation:
    """Accumulates the comparisons of one unbiased rater."""

    def __init__(self, scores, rng):
        self.scores, self.rng, self.rows = scores, rng, np.zeros((3, 0), np.int32)

    def add_pairs(self, left, right):
        is_left = self.rng.random(len(left)) < expit(self.scores[left] - self.scores[right])
        rows = [left, right, np.where(is_left, LEFT, RIGHT)]
        self.rows = np.hstack([self.rows, np.array(rows, np.int32)])

    def add_random_pairs(self, count):
        n = len(self.scores)
        left = self.rng.integers(n, size=count)
        self.add_pairs(left, (left + self.rng.integers(1, n, count)) % n)

    def add_selected_pairs(self, count, is_diagonal=False):
        model = self.fit_model()
        if is_diagonal:
            model = replace(model, covariance=np.zeros((0, 0)))
        left, right, counts = select_pairs(model, find_components(self.build_comparisons()), count)
        self.add_pairs(left.repeat(counts), right.repeat(counts))

    def build_comparisons(self):
        (left, right, outcome), size = self.rows, self.rows.shape[1]
        return Comparisons(
            n_candidates=len(self.scores),
            n_raters=1,
            left=left.astype(np.uint32),
            right=right.astype(np.uint32),
            outcome=outcome.astype(np.int8),
            rater=np.zeros(size, np.uint32),
            weight=np.ones(size),
            controls=np.zeros((size, 0)),
            item=None,
            has_sides=True,
        )

    def fit_model(self):
        return fit_pairwise(self.build_comparisons(), Executor(1), Loop())

    def compute_tau(self):
        return kendalltau(self.scores, self.fit_model().scores).statistic


def measure_taus(deviation, seed):
    """Return tau for the full and the diagonal covariance, then for each of `RANDOM_BUDGETS`."""
    rng, taus = np.random.default_rng(seed), []
    scores = rng.normal(0, deviation, CANDIDATE_COUNT)
    for is_diagonal in False, True:
        simulation = Simulation(scores, rng)
        simulation.add_random_pairs(ROUND_SIZE)
        for _ in range(BUDGET // ROUND_SIZE - 1):
            simulation.add_selected_pairs(ROUND_SIZE, is_diagonal)
        taus.append(simulation.compute_tau())
    simulation = Simulation(scores, rng)
    for count in np.diff(RANDOM_BUDGETS, prepend=0):
        simulation.add_random_pairs(count)
        taus.append(simulation.compute_tau())
    return taus


def compute_savings(taus):
    """Return the savings with the full and the diagonal covariance, from `measure_taus` rows."""
    means = np.mean(taus, axis=0)
    return 1 - BUDGET / np.exp(np.interp(means[:2], means[2:], np.log(RANDOM_BUDGETS)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    seed_count, rng = parser.parse_args().seeds, np.random.default_rng(0)
    print("| Score deviation | Tau, random | Tau, selected | Saving | Saving, diagonal |")
    print("|---|---|---|---|---|")
    for deviation in SCORE_DEVIATIONS:
        taus = np.array([measure_taus(deviation, seed) for seed in range(seed_count)])
        errors = np.std([compute_savings(rng.choice(taus, seed_count)) for _ in range(500)], axis=0)
        savings = map("{:.0%} ± {:.0%}".format, compute_savings(taus), errors)
        selected_tau, random_tau = taus[:, [0, 2 + RANDOM_BUDGETS.index(BUDGET)]].mean(axis=0)
        cells = [f"{deviation:g}", f"{random_tau:.3f}", f"{selected_tau:.3f}", *savings]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
