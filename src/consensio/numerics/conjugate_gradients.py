"""Batched conjugate gradients, so that several systems share each pass over the data."""

from collections.abc import Callable

import numpy as np

from consensio.core.arrays import Floats


def solve_systems(
    multiply: Callable[[Floats], Floats],
    rhs: Floats,
    diagonal: Floats,
    start: Floats | None = None,
    *,
    max_iter: int,
    tol: float = 0.0,
) -> Floats:
    """Solve a positive definite system for each row. All arrays have shape (systems, size).

    Args:
        multiply: Multiplies each row by the matrix of its system.
        rhs: The right-hand sides.
        diagonal: The diagonal preconditioners.
        start: The initial solutions; zero by default.
        max_iter: The maximum number of iterations.
        tol: Stop when every row of residual / sqrt(diagonal) has at most this root mean square.
    """
    solution = np.zeros_like(rhs) if start is None else start.copy()
    residual = rhs.copy() if start is None else rhs - multiply(start)
    direction = residual / diagonal
    error = _multiply_rows(residual, direction)
    for _ in range(max_iter):
        if error.max(initial=0) <= tol**2 * rhs.shape[1]:
            break
        product = multiply(direction)
        step_size = error / _multiply_rows(direction, product)
        solution += step_size * direction
        residual -= step_size * product
        preconditioned = residual / diagonal
        previous_error, error = error, _multiply_rows(residual, preconditioned)
        direction = preconditioned + error / previous_error * direction
    return solution


def _multiply_rows(left: Floats, right: Floats) -> Floats:
    """Return row-wise dot products, kept positive so that a solved system avoids 0 / 0."""
    return np.asarray(np.maximum(np.einsum("ij,ij->i", left, right), 1e-200)[:, None])
