import numpy as np
import pytest

from consensio.numerics.small_matrices import (
    compute_outer_products,
    invert_matrices,
    multiply_vectors,
)


@pytest.mark.parametrize("size", [1, 3, 17])
def test_products_match_numpy(size):
    matrices = np.random.default_rng(size).normal(size=(5, size + 1, size))
    vectors = matrices[:, 0]
    np.testing.assert_allclose(
        multiply_vectors(matrices, vectors), (matrices @ vectors[:, :, None])[:, :, 0]
    )
    np.testing.assert_allclose(
        compute_outer_products(vectors), vectors[:, :, None] * vectors[:, None]
    )


@pytest.mark.parametrize("count", [5, 139])
@pytest.mark.parametrize("size", [1, 2, 3, 17])
def test_inverse_and_log_determinant_match_lapack(size, count):
    roots = np.random.default_rng(size).normal(size=(count, size, size + 2))
    matrices = roots @ roots.mT
    inverses, log_determinant = invert_matrices(np.tril(matrices))
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-9)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrices).logabsdet.sum())
