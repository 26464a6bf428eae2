"""Batched operations on small matrices, for which LAPACK's call overhead would dominate."""

import numpy as np

from consensio.core.arrays import Floats
from consensio.numerics.jit import kernel
from consensio.numerics.simd import (
    LANES,
    load_lanes,
    load_or_fill,
    load_padded,
    select_maximum,
    store_lanes,
    store_padded,
    store_sequential,
)

_MAX_WIDE_BATCH_SIDE = 8  # Up to this side length, a batch of 8 * LANES matrices fits in cache.


def invert_matrices(matrices: Floats) -> tuple[Floats, float]:
    """Return the inverses and summed log determinant of (n, d, d) positive definite matrices.

    Only the lower triangles are read.
    """
    count, size, _ = matrices.shape
    inverses, pivots = np.empty((count, size * size)), np.empty((size, count))
    flat = np.ascontiguousarray(matrices).reshape(inverses.shape)
    batch_size = 8 * LANES if size <= _MAX_WIDE_BATCH_SIDE else LANES
    _invert_by_sweep(flat, np.empty((size * size, batch_size)), inverses, pivots)
    return inverses.reshape(matrices.shape), float(np.log(pivots).sum())


def multiply_vectors(matrices: Floats, vectors: Floats) -> Floats:
    """Return the (n, d) products of (n, d, e) `matrices` and (n, e) `vectors`."""
    products = np.empty(matrices.shape[:2])
    _multiply_vectors(np.ascontiguousarray(matrices), np.ascontiguousarray(vectors), products)
    return products


def compute_outer_products(vectors: Floats) -> Floats:
    """Return the (n, d, d) outer product of each row of (n, d) `vectors` with itself."""
    count, size = vectors.shape
    products = np.empty((count * size, size))
    _multiply_outer(np.ascontiguousarray(vectors), products)
    return products.reshape(count, size, size)


def compute_row_dots(left: Floats, right: Floats) -> Floats:
    """Return the (n,) inner products of the rows of two (n, d) arrays."""
    return np.asarray(np.einsum("nd,nd->n", left, right))


@kernel
def _multiply_vectors(matrices: Floats, vectors: Floats, products: Floats) -> None:
    """Fill `products` (n, d) from `matrices` (n, d, e) and `vectors` (n, e)."""
    for n in range(len(matrices)):
        for i in range(matrices.shape[1]):
            total = 0.0
            for j in range(matrices.shape[2]):
                total += matrices[n, i, j] * vectors[n, j]
            products[n, i] = total


@kernel
def _multiply_outer(vectors: Floats, products: Floats) -> None:
    """Fill `products` (n * d, d) from `vectors` (n, d)."""
    count, size = vectors.shape
    for n in range(count):
        for i in range(size):
            for k in range(0, size, LANES):
                store_sequential(
                    products, n * size + i, k, vectors[n, i] * load_lanes(vectors, n, k)
                )


@kernel
def _invert_by_sweep(matrices: Floats, work: Floats, inverses: Floats, pivots: Floats) -> None:
    """Apply Goodnight's sweep operator, which turns the lower triangle into minus the inverse.

    Fills `inverses` (n, d * d) and `pivots` (d, n) from `matrices` (n, d * d). `work` is
    (d * d, batch_size) scratch space.
    """
    (size, count), batch_size = pivots.shape, work.shape[1]
    for first in range(0, count, batch_size):
        width = min(batch_size, count - first)
        for i in range(size):
            for j in range(i + 1):
                for n in range(batch_size):
                    work[i * size + j, n] = matrices[first + min(n, width - 1), i * size + j]
            # Rounding must not turn a nearly singular matrix into an indefinite one.
            for n in range(width):
                pivots[i, first + n] = max(1e-15 * abs(work[i * size + i, n]), 1e-100)
        for k in range(size):
            for n in range(0, width, LANES):
                pivot = select_maximum(
                    load_padded(work, k * size + k, n), load_or_fill(pivots, k, first + n, 1.0)
                )
                store_lanes(pivots, k, first + n, pivot)
                reciprocal = 1 / pivot
                for i in range(size - 1, -1, -1):  # Row i needs the earlier ones unchanged.
                    if i != k:
                        index = max(i, k) * size + min(i, k)
                        ratio = load_padded(work, index, n) * reciprocal
                        for j in range(i + 1):
                            if j != k:
                                update = ratio * load_padded(work, max(j, k) * size + min(j, k), n)
                                store_padded(
                                    work,
                                    i * size + j,
                                    n,
                                    load_padded(work, i * size + j, n) - update,
                                )
                        store_padded(work, index, n, ratio)
                store_padded(work, k * size + k, n, -1 * reciprocal)
        for i in range(size):
            for j in range(i + 1):
                for n in range(width):
                    entry = -work[i * size + j, n]
                    inverses[first + n, i * size + j] = inverses[first + n, j * size + i] = entry
