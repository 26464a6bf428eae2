"""Select the pairs whose comparison most improves a ranking."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from consensio.core.arrays import Codes, Floats, Integers
from consensio.core.parameters import validate_integer
from consensio.methods.pairwise.fit import PairwiseModel

# Larger budgets request several comparisons with each selection.
_MAX_SELECTIONS_PER_CANDIDATE = 20
_MAX_DENSE_COST = 200_000_000  # selections times covariance entries
_MIN_PAIR_WEIGHT = 0.001  # keeps the gains positive if the order is already certain
_ROUND_COUNT = 80  # at least 4 times `_MAX_SELECTIONS_PER_CANDIDATE`
_SCORE_NOISE = 0.5  # standard deviation; matching only adjacent scores would form a path graph


def select_pairs(
    model: PairwiseModel, component: Codes, budget: int
) -> tuple[Codes, Codes, Integers]:
    """Return left codes, right codes and counts that sum to `budget`, in order of priority.

    Pairs that join the connected components in `component` come first. Each candidate's counts on
    the left and on the right differ by at most 1, so a repeated pair has a row for each order.
    """
    budget, n = validate_integer("budget", budget, 1), model.n_candidates
    bridges = _select_bridges(model.variance[:n], component)[:budget]
    pairs, counts = bridges, np.ones(len(bridges), np.int64)
    if remaining := budget - len(bridges):
        size = min(remaining, _MAX_SELECTIONS_PER_CANDIDATE * n)
        repeats = remaining // size + (np.arange(size) < remaining % size)
        counts = np.concatenate([counts, repeats])
        is_dense = len(model.covariance) > 0 and len(counts) * n**2 <= _MAX_DENSE_COST
        pairs = (_select_greedily if is_dense else _select_in_rounds)(model, bridges, counts)
    left, right, counts = _balance_sides(pairs, counts, n)
    return left.astype(np.uint32), right.astype(np.uint32), counts


def _compute_information(difference: Floats) -> Floats:
    """Return p (1 - p), the Fisher information of one comparison about the score `difference`."""
    return np.asarray(0.5 / (1 + np.cosh(np.clip(difference, -60, 60))))


def _select_bridges(variance: Floats, component: Codes) -> Integers:
    """Return (components - 1, 2) codes: a binary tree over the components, the largest first.

    The candidate with the least `variance` represents each component.
    """
    order = np.argsort(variance, kind="stable")
    _, first, sizes = np.unique(component[order], return_index=True, return_counts=True)
    nodes = order[first][np.argsort(-sizes, kind="stable")]
    return np.column_stack([nodes[np.arange(len(nodes) - 1) // 2], nodes[1:]])


def _select_greedily(model: PairwiseModel, bridges: Integers, counts: Integers) -> Integers:
    """Return a pair for each of `counts`, `bridges` first, updating the covariance after each.

    A pair's gain is its reduction of trace(L C), the weighted sum of the variances of all score
    differences, for the covariance C and the L of `_build_laplacian`.
    """
    n, pairs = model.n_candidates, np.empty((len(counts), 2), np.int64)
    covariance, difference = model.covariance[:n, :n].copy(), model.scores[:, None] - model.scores
    noise_variance = 1 / _compute_information(difference)
    variance = _compute_pair_variances(covariance)
    product = covariance @ _build_laplacian(difference, variance) @ covariance  # C L C
    for index, count in enumerate(counts):
        variance = _compute_pair_variances(covariance)
        if index < len(bridges):
            left, right = bridges[index]
        else:
            gain = _compute_pair_variances(product) / (noise_variance + variance)
            np.fill_diagonal(gain, -np.inf)
            left, right = np.divmod(gain.argmax(), n)
        pairs[index] = left, right
        column, image = covariance[left] - covariance[right], product[left] - product[right]
        step = column / (noise_variance[left, right] / count + variance[left, right])
        covariance -= np.outer(column, step)
        update = np.outer(step, image - step * (image[left] - image[right]) / 2)
        product -= update + update.T
    return pairs


def _compute_pair_variances(covariance: Floats) -> Floats:
    """Return the variance of the difference of each pair of variables."""
    return np.asarray(covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance)


def _build_laplacian(difference: Floats, variance: Floats) -> Floats:
    """Weight each pair by the posterior density of its score `difference` at 0.

    That is proportional to the rate at which less `variance` lowers the risk of a wrong order.
    """
    variance = variance + np.eye(len(variance))  # The diagonal cancels, but must be finite.
    weights = np.exp(-(difference**2) / (2 * variance)) / np.sqrt(variance) + _MIN_PAIR_WEIGHT
    return np.asarray(np.diag(weights.sum(axis=1)) - weights)


def _select_in_rounds(model: PairwiseModel, bridges: Integers, counts: Integers) -> Integers:
    """Return a pair for each of `counts`, `bridges` first, from a diagonal covariance.

    Each round matches candidates with similar scores, and selects the matches with the largest
    p (1 - p) var(s_left - s_right).
    """
    n, scores, rng = model.n_candidates, model.scores, np.random.default_rng(0)
    precision, rounds, start = 1 / model.variance[:n], [bridges], 0
    round_size = -(-len(counts) // _ROUND_COUNT)
    while (stop := start + len(rounds[-1])) < len(counts):
        left, right = rounds[-1].T
        information = counts[start:stop] * _compute_information(scores[left] - scores[right])
        precision += np.bincount(rounds[-1].ravel(), information.repeat(2), n)
        order = np.argsort(scores + rng.normal(0, _SCORE_NOISE, n))
        # With an odd `n`, the rounds omit the first and the last candidate alternately.
        matches = order[n % 2 * (len(rounds) % 2) :][: n - n % 2].reshape(-1, 2)
        left, right = matches.T
        gain = _compute_information(scores[left] - scores[right]) * (1 / precision)[matches].sum(1)
        size, start = min(round_size, len(counts) - stop), stop
        rounds.append(matches[np.argsort(-gain, kind="stable")[:size]])
    return np.concatenate(rounds)


def _balance_sides(
    pairs: Integers, counts: Integers, n_candidates: int
) -> tuple[Integers, Integers, Integers]:
    """Merge equal `pairs`, and divide each one's count between its two orders."""
    keys = pairs.min(axis=1) * n_candidates + pairs.max(axis=1)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.zeros(len(first), np.int64)
    np.add.at(totals, inverse, counts)
    pairs, totals = pairs[np.sort(first)], totals[np.argsort(first)]
    is_odd = totals % 2 == 1
    pairs[is_odd] = _orient_edges(pairs[is_odd])
    counts = np.column_stack([totals - totals // 2, totals // 2]).ravel()
    is_used = counts > 0
    return pairs.ravel()[is_used], pairs[:, ::-1].ravel()[is_used], counts[is_used]


def _orient_edges(edges: Integers) -> Integers:
    """Return `edges`, directed so that each node's in-degree and out-degree differ by at most 1.

    Matching the endpoints at each node partitions the edges into trails, each with one direction.
    """
    nodes = edges.ravel()  # Endpoints `i` and `i ^ 1` belong to the same edge.
    order = np.argsort(nodes, kind="stable")
    offset = np.arange(len(nodes)) - np.searchsorted(nodes[order], nodes[order])
    matched = np.flatnonzero(offset % 2)
    first, second = order[matched - 1], order[matched]
    # Matched endpoints are on opposite sides, so these links join endpoints on the same side.
    links = np.concatenate([first, first ^ 1]), np.concatenate([second ^ 1, second])
    graph = coo_array((np.ones(2 * len(matched)), links), (len(nodes),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return np.where((labels[::2] < labels[1::2])[:, None], edges, edges[:, ::-1])
