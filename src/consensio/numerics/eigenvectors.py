"""The dominant eigenvector of a symmetric operator, by restarted Lanczos iteration.

SciPy's `eigsh` took 15-40% longer on a million labels.
"""

from collections.abc import Callable

import numpy as np

from consensio.core.arrays import Floats

_BASIS_SIZE = 16
_BREAKDOWN_TOLERANCE = 1e-12
_EQUALITY_TOLERANCE = 1e-9  # relative, between eigenvalues


def create_start_vector(size: int) -> Floats:
    """Return a fixed positive vector. All ones could be orthogonal to the eigenvector."""
    vector = np.random.default_rng(0).uniform(1, 2, size)
    return vector / _compute_norm(vector)


def refine_eigenvector(
    multiply: Callable[[Floats], Floats], vector: Floats
) -> tuple[Floats, float]:
    """Run one cycle from `vector` toward the eigenvalue with the largest magnitude.

    Returns the new unit vector, and the norm of its residual relative to the eigenvalue.
    """
    basis, projected = np.zeros((_BASIS_SIZE, len(vector))), np.zeros((_BASIS_SIZE, _BASIS_SIZE))
    norm = _compute_norm(vector)
    for size in range(1, _BASIS_SIZE + 1):
        basis[size - 1] = vector / norm
        vector = multiply(basis[size - 1])
        for _ in range(2):  # One pass leaves rounding errors, which later steps would amplify.
            coefficients = np.einsum("ij,j->i", basis[:size], vector)
            vector = vector - np.einsum("i,ij->j", coefficients, basis[:size])
            projected[size - 1, :size] += coefficients
        norm = _compute_norm(vector)
        if norm <= _BREAKDOWN_TOLERANCE * np.abs(projected).max():
            break
    values, vectors = np.linalg.eigh(projected[:size, :size], UPLO="L")
    top = np.abs(values).argmax()
    residual = norm * abs(vectors[-1, top] / values[top]) if values[top] else 0.0
    # Rounding can reveal more of a repeated eigenvalue's space. Project the given vector onto it.
    dominant = vectors[:, np.abs(values - values[top]) <= _EQUALITY_TOLERANCE * abs(values[top])]
    vector = np.einsum("i,ij->j", dominant @ dominant[0], basis[:size])
    return vector / _compute_norm(vector), float(residual)


def _compute_norm(vector: Floats) -> float:
    """Avoid NumPy's BLAS, whose rounding depends on its thread count."""
    return float(np.sqrt(np.sum(vector**2)))
