import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from consensio.methods.discrete.common import confusion
from tests.factories import encode_labels, simulate_discrete_crowd


@pytest.mark.parametrize("width", [1, 2, 7, 8, 9, 16, 17, 56])
def test_kernels_match_numpy_for_any_row_width(width):
    (block,) = encode_labels(simulate_discrete_crowd()[0], "nominal").blocks.parts
    scores = np.random.default_rng(0).normal(-50, 10, (block.n_units, width))
    # The sentinel row detects out-of-bounds writes.
    guarded = np.vstack([scores, np.full(width, 7.0)])
    assert confusion.apply_softmax(guarded[:-1]) == pytest.approx(logsumexp(scores, axis=1).sum())
    np.testing.assert_allclose(guarded[:-1], softmax(scores, axis=1))
    assert (guarded[-1] == 7).all()
    expected = np.zeros((block.n_raters, block.n_classes, width))
    np.add.at(expected, (block.rater, block.value), block.repeat_per_label(scores))
    counts = confusion.compute_counts(block, scores)
    np.testing.assert_allclose(counts.confusion, expected)
    np.testing.assert_allclose(counts.classes[0], scores.sum(axis=0))


@pytest.mark.parametrize("size", [1, 7, 8, 9, 100_003])
def test_exp_matches_numpy_to_rounding_error(size):
    logs = np.append(np.random.default_rng(0).uniform(-300, 700, size), 7.0)
    expected = np.exp(logs[:-1])
    np.testing.assert_allclose(confusion.apply_exp(logs[:-1]), expected, rtol=1e-15)
    assert logs[-1] == 7
    assert confusion.apply_exp(np.array([0, -np.inf])) == pytest.approx([1, 0], abs=1e-130)
