"""The inclusion probabilities and the stratification of the review sample."""

import numpy as np
import pytest

from consensio.analysis.review.sampling import (
    compute_inclusion_probabilities,
    draw_ordered_pivotal,
    draw_sample,
)


def test_probabilities_mix_scores_with_uniform():
    scores = np.array([0, 1, 1, 2.0])
    expected = 0.7 * scores / 4 + 0.3 / 4
    assert compute_inclusion_probabilities(scores, 1) == pytest.approx(expected)
    assert compute_inclusion_probabilities(np.zeros(4), 2) == pytest.approx([0.5] * 4)


@pytest.mark.parametrize("budget", [1, 5, 19, 20, 50])
def test_sample_has_exact_size_and_capped_probabilities(budget):
    rng = np.random.default_rng(0)
    scores = rng.random(20) ** 8
    probabilities = compute_inclusion_probabilities(scores, budget)
    assert 0 < probabilities.min() <= probabilities.max() <= 1
    assert probabilities.sum() == pytest.approx(min(budget, 20))
    assert len({*draw_sample(scores, [scores], budget, rng)[0]}) == min(budget, 20)


@pytest.mark.parametrize(("exponent", "budget"), [(0, 5), (1, 3), (4, 12)])
def test_simulated_frequencies_match_inclusion_probabilities(exponent, budget):
    rng, draw_count = np.random.default_rng(1), 1500
    scores, labels = rng.random(20) ** exponent, rng.integers(3, size=20)
    expected, counts = compute_inclusion_probabilities(scores, budget), np.zeros(20)
    for _ in range(draw_count):
        indices, probabilities = draw_sample(scores, [labels, scores], budget, rng)
        assert len({*indices}) == budget
        assert (probabilities == expected[indices]).all()
        counts[indices] += 1
    tolerance = 4 * np.sqrt(expected * (1 - expected) / draw_count)
    assert (np.abs(counts / draw_count - expected) <= tolerance).all()


def test_every_prefix_has_its_expected_count_within_one():
    rng = np.random.default_rng(2)
    probabilities = compute_inclusion_probabilities(rng.random(200), 40)
    for _ in range(100):
        counts = np.bincount(draw_ordered_pivotal(probabilities, rng), minlength=200)
        assert np.abs(np.cumsum(counts - probabilities)).max() < 1


def test_strata_are_not_drawn_with_a_common_offset():
    rng = np.random.default_rng(3)
    assert len({*(draw_ordered_pivotal(np.full(400, 0.25), rng) % 4)}) == 4
