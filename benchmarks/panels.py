"""Simulated rater panels that are hard for a default method. Each returns labels and truth."""

import numpy as np
import polars as pl


def simulate_labels(perceived, accuracy, n_classes, rng, ordinal=False):
    """Return `perceived` with probability `accuracy`. Ordinal errors are adjacent grades."""
    if ordinal:
        is_upward = (perceived == 0) | (
            (rng.random(perceived.shape) < 0.5) & (perceived < n_classes - 1)
        )
        errors = perceived + np.where(is_upward, 1, -1)
    else:
        errors = (perceived + rng.integers(1, n_classes, perceived.shape)) % n_classes
    return np.where(rng.random(perceived.shape) < accuracy, perceived, errors)


def build_tables(columns, truth):
    item = np.arange(len(truth))
    labels = pl.concat(
        pl.DataFrame({"item": item, "rater": name, "label": values})
        for name, values in columns.items()
    )
    return labels, pl.DataFrame({"item": item, "label": truth})


def simulate_independent_raters(
    n_classes, ordinal, n_raters, per_item, accuracy, n_items=1500, seed=0
):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)
    columns = {
        f"rater {index}": simulate_labels(truth, rng.uniform(*accuracy), n_classes, rng, ordinal)
        for index in range(n_raters)
    }
    labels, truth = build_tables(columns, truth)
    is_assigned = rng.random((n_raters, n_items)).argsort(axis=0) < per_item
    return labels.filter(is_assigned.ravel()), truth


def simulate_near_copy_groups(
    n_classes, sizes, fidelity, n_items=1000, poor=0.6, good_accuracy=0.85, seed=0
):
    """Simulate five independent accurate raters, and near-copy groups of inaccurate ones."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)
    columns = {
        f"good {index}": simulate_labels(truth, good_accuracy, n_classes, rng) for index in range(5)
    }
    for family, size in enumerate(sizes):
        original = simulate_labels(truth, poor, n_classes, rng)
        for index in range(size):
            columns[f"copy {family}.{index}"] = simulate_labels(original, fidelity, n_classes, rng)
    return build_tables(columns, truth)


def simulate_experts(n_classes, n_experts, n_non_experts, misled, sloppy=0.7, n_items=1000, seed=0):
    """Simulate independent 98% experts, and non-experts who share errors on `misled` of items."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_items)
    perceived = simulate_labels(truth, 1 - misled, n_classes, rng)
    columns = {
        f"expert {index}": simulate_labels(truth, 0.98, n_classes, rng)
        for index in range(n_experts)
    }
    columns |= {
        f"sloppy {index}": simulate_labels(perceived, sloppy, n_classes, rng)
        for index in range(n_non_experts)
    }
    return build_tables(columns, truth)
