"""Confusion matrices from the moments of three groups of raters (Zhang et al. 2014)."""

from typing import NamedTuple

import numpy as np
import scipy

from consensio.core.arrays import Floats
from consensio.engine.block import Block
from consensio.engine.labels import Labels
from consensio.methods.discrete.common import confusion
from consensio.numerics.segments import sum_groups

GROUP_COUNT = 3
_RESTART_COUNT = 30
_POWER_ITERATION_COUNT = 100
_MAX_CONDITION_NUMBER = 1e10
_MIN_PROBABILITY = 1e-6


class Moments(NamedTuple):
    """Sums over units of products of each group's votes for each class."""

    pairs: Floats  # (groups, groups, classes, classes)
    triples: Floats  # (classes, classes, classes), an axis for each group


def estimate_confusion(labels: Labels, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the (raters, label, truth) confusion matrices and the (classes,) class shares.

    Raises `LinAlgError` if the moments are singular.
    """
    moments = Moments(*(part / labels.n_units for part in labels.sum_blocks(_compute_moments)))
    weights, means = zip(
        *(estimate_group_means(moments, g, rng) for g in range(GROUP_COUNT)), strict=True
    )
    table = labels.sum_blocks(_count_against_other_groups) / labels.n_units
    for group in range(GROUP_COUNT):
        a, b = _get_other_groups(group)
        joint = (means[a] + means[b]) * (weights[a] + weights[b]) / 2
        table[group::GROUP_COUNT] = table[group::GROUP_COUNT] @ _invert_matrix(joint.T)
    shares = np.sum(weights, axis=0)
    return confusion.normalize_counts(np.maximum(table, _MIN_PROBABILITY)), shares / shares.sum()


def estimate_group_means(
    moments: Moments, group: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the (classes,) class shares and the group's (label, truth) expected votes."""
    pairs, (a, b) = moments.pairs, _get_other_groups(group)
    # Map the other groups' votes to this group's expectation, which symmetrizes the moments.
    from_a = pairs[group, b] @ _invert_matrix(pairs[a, b])
    from_b = pairs[group, a] @ _invert_matrix(pairs[b, a])
    basis, singular_values, _ = np.linalg.svd(from_a @ pairs[a, b] @ from_b.T)
    unwhiten = basis * np.sqrt(singular_values)
    whiten = _invert_matrix(unwhiten)
    triples = moments.triples.transpose(a, b, group)
    views = whiten @ from_a, whiten @ from_b, whiten
    values, vectors = _decompose_tensor(
        np.einsum("abc,ia,jb,kc->ijk", triples, *views, optimize=True), rng
    )
    means = unwhiten @ vectors * values
    # Several columns can peak at a frequent class, so match all columns jointly.
    _, order = scipy.optimize.linear_sum_assignment(means, maximize=True)
    return values[order] ** -2, means[:, order]


def _get_other_groups(group: int) -> tuple[int, int]:
    return (group + 1) % GROUP_COUNT, (group + 2) % GROUP_COUNT


def _invert_matrix(matrix: Floats) -> Floats:
    singular_values = np.linalg.svd(matrix, compute_uv=False)
    if not singular_values[-1] * _MAX_CONDITION_NUMBER > singular_values[0]:
        raise np.linalg.LinAlgError("Singular moments")
    return np.asarray(np.linalg.inv(matrix), float)


def _decompose_tensor(tensor: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return eigenvalues and eigenvectors (columns), by the tensor power method with deflation."""
    size = len(tensor)
    values, vectors = np.empty(size), np.empty((size, size))
    for component in range(size):
        image = rng.normal(size=(size, _RESTART_COUNT))
        for _ in range(_POWER_ITERATION_COUNT):
            candidates = image / np.maximum(np.linalg.norm(image, axis=0), np.finfo(float).tiny)
            image = np.einsum("ijr,jr->ir", tensor @ candidates, candidates)
        eigenvalues = (image * candidates).sum(axis=0)
        value, vector = eigenvalues.max(), candidates[:, eigenvalues.argmax()]
        if not value * _MAX_CONDITION_NUMBER > 1:
            raise np.linalg.LinAlgError("Fewer components than classes")
        values[component], vectors[:, component] = value, vector
        tensor = tensor - value * np.einsum("i,j,k->ijk", vector, vector, vector)
    return values, vectors


def _count_group_votes(block: Block) -> Floats:
    """Return (groups, units, classes) counts. Sums of their products are exact in any order."""
    shape = GROUP_COUNT, block.n_units, block.n_classes
    unit = block.repeat_per_label(np.arange(block.n_units))
    slot = np.ravel_multi_index((block.rater % GROUP_COUNT, unit, block.value), shape)
    votes = sum_groups(slot.astype(np.uint32), np.ones(len(slot)), int(np.prod(shape)))
    return votes.reshape(shape)


def _compute_moments(block: Block) -> Moments:
    votes = _count_group_votes(block)
    first, second, third = votes
    return Moments(
        np.array([[left.T @ right for right in votes] for left in votes]),
        np.array([(second.T * column) @ third for column in first.T]),
    )


def _count_against_other_groups(block: Block) -> Floats:
    """Return the (raters, label, class) co-occurrence counts with the other groups' votes."""
    votes = _count_group_votes(block)
    table = np.empty((block.n_raters, block.n_classes, block.n_classes))
    for group in range(GROUP_COUNT):
        a, b = _get_other_groups(group)
        table[group::GROUP_COUNT] = confusion.compute_counts(block, votes[a] + votes[b]).confusion[
            group::GROUP_COUNT
        ]
    return table
