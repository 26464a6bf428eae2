import numpy as np
import polars as pl
import pytest

import consensio
from benchmarks.accuracy import score_method
from consensio.methods.discrete.eigen_ratio import EigenRatio
from consensio.methods.discrete.ghosh_svd import GhoshSVD
from consensio.numerics.eigenvectors import create_start_vector, refine_eigenvector
from tests.factories import build_table, get_probability_matrix, simulate_discrete_crowd


def compute_singular_vector(matrix):
    return np.linalg.svd(matrix, full_matrices=False)[2][0]


def compute_naive_ratio(votes):
    shared = np.abs(votes).T @ np.abs(votes)
    return compute_singular_vector(
        votes.T @ votes / np.maximum(shared, 1)
    ) / compute_singular_vector(1.0 * (shared > 0))


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    ("method", "naive"), [(GhoshSVD, compute_singular_vector), (EigenRatio, compute_naive_ratio)]
)
def test_matches_a_naive_implementation(method, naive, n_classes, small_blocks):
    labels, _ = simulate_discrete_crowd(n_raters=40, n_classes=n_classes)
    item, rater, label = labels.to_numpy().T
    mean_votes = np.full((200, n_classes), -1.0)
    for threshold in range(n_classes - 1):
        votes = np.zeros((200, 40))
        votes[item, rater] = np.where(label > threshold, 1, -1)
        weights = naive(votes)
        weights *= np.sign(np.sign(votes @ weights) @ votes.sum(1))
        mean_votes[:, threshold] = votes @ weights / (np.abs(votes) @ np.abs(weights))
    result = consensio.aggregate(labels, "ordinal", method())
    assert result.items["label"].to_list() == (mean_votes < 0).argmax(1).tolist()
    np.testing.assert_allclose(
        result.details["weights"]["value"][n_classes - 2 :: n_classes - 1],
        weights / np.abs(weights).mean(),
        atol=1e-7,
    )
    if n_classes == 2:
        np.testing.assert_allclose(get_probability_matrix(result)[:, 0], (1 - mean_votes[:, 0]) / 2)


@pytest.mark.parametrize("method", [GhoshSVD, EigenRatio])
def test_disconnected_raters_get_unweighted_vote(method):
    labels, _ = simulate_discrete_crowd(n_classes=2)
    disconnected = build_table((500, 50, 1), (500, 51, 1), (500, 52, 0))
    result = consensio.aggregate(pl.concat([labels, disconnected]), method=method())
    np.testing.assert_allclose(get_probability_matrix(result)[-1], [1 / 3, 2 / 3])


def find_eigenvector(matrix):
    vector = create_start_vector(len(matrix))
    for _ in range(15):
        vector, residual = refine_eigenvector(matrix.dot, vector)
    assert residual < 1e-9
    return vector


def test_dominant_eigenvalue_may_be_negative():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 60)))[0]
    vector = find_eigenvector(basis * np.linspace(-1.1, 1, 60) @ basis.T)
    assert abs(vector @ basis[:, 0]) == pytest.approx(1)


@pytest.mark.parametrize(
    "diagonal", [[0], [3], [0, 0], [1, 2], [1] * 40, [2, 2, 1], [0, 0, 1], [1, 2, 3] * 20]
)
def test_degenerate_matrix_gives_projection_of_start_vector(diagonal):
    expected = create_start_vector(len(diagonal)) * np.equal(diagonal, max(diagonal))
    vector = find_eigenvector(np.diag(diagonal))
    vector *= np.sign(vector.sum())
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-9)


@pytest.mark.parametrize("method", [GhoshSVD, EigenRatio])
@pytest.mark.parametrize("n_raters", [3, 12, 40])
def test_identical_disconnected_groups_get_identical_labels(method, n_raters):
    labels, _ = simulate_discrete_crowd(n_raters=n_raters, per_item=3, n_classes=2)
    copies = [labels.with_columns(pl.col("item", "rater") + 1000 * index) for index in range(3)]
    result = consensio.aggregate(pl.concat(copies), method=method())
    expected = consensio.aggregate(labels, method=method()).items["label"].to_list()
    assert result.items["label"].to_list() == expected * 3


def test_history_records_decreasing_residuals_per_threshold():
    result = consensio.aggregate(simulate_discrete_crowd(n_raters=40)[0], "ordinal", GhoshSVD())
    assert result.converged
    for stage in "threshold 1", "threshold 2":
        residuals = [step.objective for step in result.history if step.stage == stage]
        assert residuals == sorted(residuals, reverse=True)
        assert residuals[-1] < 1e-10


def test_too_many_rater_pairs_raise():
    labels = build_table(*((0, rater, rater % 2) for rater in range(5000)))
    with pytest.raises(consensio.InputError, match=r"5,000 raters.*ghosh-svd") as error:
        consensio.aggregate(labels, method=EigenRatio())
    assert "method" in error.value.options
    assert consensio.aggregate(labels, method=GhoshSVD()).converged


def test_too_many_classes_raise():
    labels = build_table(*((item, 0, item) for item in range(8000)))
    with pytest.raises(consensio.InputError, match=r"8,000 classes.*median") as error:
        consensio.aggregate(labels, "ordinal", GhoshSVD())
    assert "method" in error.value.options


@pytest.mark.parametrize(
    ("method", "name", "max_error"),
    [(GhoshSVD, "bird", 28.8), (EigenRatio, "bird", 28.8), (EigenRatio, "rte", 9.5)],
)
def test_error_on_real_sets(load_real_dataset, method, name, max_error):
    assert score_method(load_real_dataset(name), method()) <= max_error
