"""The selection of the pairs to compare next."""

from dataclasses import replace
from time import process_time

import numpy as np
import pytest

from benchmarks.next_pairs import Simulation
from consensio.analysis.ranking import find_components
from consensio.analysis.ranking_pairs import select_pairs
from consensio.core.errors import InputError

EMPTY_COVARIANCE = np.zeros((0, 0))
parametrize_covariance = pytest.mark.parametrize("is_diagonal", [False, True])


def create_simulation(candidate_count, seed=0, deviation=1):
    rng = np.random.default_rng(seed)
    return Simulation(rng.normal(0, deviation, candidate_count), rng)


def add_round_robin(simulation, candidates, repeat_count):
    left, right = np.array(candidates)[np.array(np.nonzero(1 - np.eye(len(candidates))))]
    simulation.add_pairs(left.repeat(repeat_count), right.repeat(repeat_count))


def select_from_simulation(simulation, budget, is_diagonal):
    model = simulation.fit_model()
    model = replace(model, covariance=EMPTY_COVARIANCE) if is_diagonal else model
    return select_pairs(model, find_components(simulation.build_comparisons()), budget)


@parametrize_covariance
@pytest.mark.parametrize("candidate_count", [2, 3, 21])
@pytest.mark.parametrize("budget", [1, 2, 37, 500, 10**12 + 1])
def test_counts_sum_to_budget_and_sides_are_balanced(candidate_count, budget, is_diagonal):
    simulation = create_simulation(candidate_count)
    simulation.add_random_pairs(5 * candidate_count)
    left, right, counts = select_from_simulation(simulation, budget, is_diagonal)
    assert counts.sum() == budget
    assert (counts > 0).all()
    assert (left != right).all()
    assert len(set(zip(left, right, strict=True))) == len(left)
    matrix = np.zeros((candidate_count,) * 2, np.int64)
    matrix[left, right] = counts
    assert np.abs(matrix - matrix.T).max() <= 1
    assert np.abs((matrix - matrix.T).sum(axis=1)).max() <= 1


@parametrize_covariance
def test_pairs_are_varied_and_deterministic(is_diagonal):
    simulation = create_simulation(50)
    simulation.add_random_pairs(500)
    left, right, counts = pairs = select_from_simulation(simulation, 100, is_diagonal)
    assert len(set(map(frozenset, zip(left, right, strict=True)))) > 60
    assert counts.max() <= 3
    np.testing.assert_array_equal(pairs, select_from_simulation(simulation, 100, is_diagonal))


@parametrize_covariance
def test_uncertain_candidate_is_selected_first(is_diagonal):
    simulation = create_simulation(10, deviation=0.5)
    add_round_robin(simulation, range(9), 10)
    simulation.add_pairs(np.array([9]), np.array([0]))
    left, right, counts = select_from_simulation(simulation, 10, is_diagonal)
    assert 9 in (left[0], right[0])
    assert counts[(left == 9) | (right == 9)].sum() >= 8


@parametrize_covariance
@pytest.mark.parametrize("budget", [1, 3, 50])
def test_first_pairs_join_components_in_order_of_size(budget, is_diagonal):
    simulation = create_simulation(14)
    for candidates in range(2), range(2, 7), range(7, 10), range(10, 14):
        add_round_robin(simulation, candidates, 2)
    left, right, counts = select_from_simulation(simulation, budget, is_diagonal)
    assert counts.sum() == budget
    pairs = list(dict.fromkeys(map(frozenset, zip(left, right, strict=True))))[:3]
    simulation.add_pairs(*np.array([[*pair] for pair in pairs]).T)
    sizes = np.bincount(find_components(simulation.build_comparisons()))
    assert sizes.tolist() == ([9, 3, 2] if budget == 1 else [14])


@pytest.mark.parametrize("budget", [0, -1, 2.5])
def test_invalid_budget_is_rejected(budget):
    simulation = create_simulation(3)
    simulation.add_random_pairs(10)
    with pytest.raises(InputError, match="budget"):
        select_from_simulation(simulation, budget, is_diagonal=False)


def test_many_candidates_take_near_linear_time():
    simulation, size = create_simulation(3), 30_000
    simulation.add_random_pairs(10)
    model = replace(
        simulation.fit_model(),
        n_candidates=size,
        coefficients=simulation.rng.normal(size=size + 1),
        variance=np.full(size + 1, 0.3),
        covariance=EMPTY_COVARIANCE,
    )
    start = process_time()
    _, _, counts = select_pairs(model, np.arange(size, dtype=np.uint32) // 10, size)
    assert process_time() - start < 20
    assert counts.sum() == size


@parametrize_covariance
def test_selected_pairs_rank_more_accurately_than_random_pairs(is_diagonal):
    differences = []
    for seed in range(8):
        selected, baseline = (create_simulation(50, seed, deviation=2) for _ in range(2))
        baseline.add_random_pairs(1_000)
        selected.add_random_pairs(200)
        for _ in range(4):
            selected.add_selected_pairs(200, is_diagonal)
        differences.append(selected.compute_tau() - baseline.compute_tau())
    assert np.mean(differences) > 0.01
