"""Simulate label files of various shapes. Command-line arguments: SHAPE N_LABELS FILE."""

import sys
import uuid

import numpy as np
import polars as pl


def simulate_labels(
    n_labels, n_raters=20_000, n_classes=5, per_item=5, is_heavy_tailed=False, seed=0
):
    """Return shuffled rows with text ids. With `n_classes=0`, the labels are continuous."""
    rng = np.random.default_rng(seed)
    n_items = n_labels // per_item
    item = np.repeat(np.arange(n_items), per_item)
    if is_heavy_tailed:  # Zipf's law, so some raters also answer an item twice.
        rater = (n_raters ** rng.random(len(item))).astype(int) - 1
    else:
        steps = rng.integers(1, n_raters // per_item + 1, (n_items, per_item)).cumsum(axis=1)
        rater = ((steps + rng.integers(n_raters, size=(n_items, 1))) % n_raters).ravel()
    skill = np.random.default_rng(0).uniform(0.3, 0.9, n_raters)[rater]
    if n_classes:
        truth, guess = (rng.integers(n_classes, size=size) for size in (n_items, len(item)))
        label = np.where(rng.random(len(item)) < skill, truth[item], guess)
    else:
        label = (rng.normal(size=n_items)[item] + rng.normal(scale=1 - skill)).round(4)
    rows = pl.DataFrame({"task": item + seed * n_items, "worker": rater, "label": label})
    return rows.sample(fraction=1, shuffle=True, seed=0).with_columns(
        task=pl.format("item_{}", "task"), worker=pl.format("worker_{}", "worker")
    )


def simulate_scaled(n_labels, n_classes=5):
    """Scale the rater count so that each rater has 500 labels."""
    return simulate_labels(n_labels, max(n_labels // 500, 20), n_classes)


def to_integer_ids(rows):
    return rows.with_columns(pl.col("task", "worker").str.extract(r"(\d+)").cast(pl.Int64))


def to_named_classes(rows):
    return rows.with_columns(label=pl.format("class {}", "label"))


def simulate_uuid_ids(n_labels):
    rows, rng = simulate_scaled(n_labels), np.random.default_rng(0)
    for column in "task", "worker":
        old_ids = rows[column].unique().sort()
        new_ids = [str(uuid.UUID(bytes=rng.bytes(16))) for _ in old_ids]
        rows = rows.with_columns(pl.col(column).replace_strict(old_ids, new_ids))
    return rows


def simulate_large_item(n_labels):
    large_item = simulate_labels(100_000, 100_000, per_item=100_000).with_columns(
        task=pl.lit("poll")
    )
    return pl.concat([simulate_labels(n_labels - 100_000, 100_000), large_item])


def simulate_many_targets(n_labels):
    number = pl.col("task").str.slice(5).cast(pl.Int64)
    return simulate_scaled(n_labels).with_columns(
        task=pl.format("item_{}", number // 1000), target=pl.format("q{}", number % 1000)
    )


def simulate_dense_panel(n_labels):
    return simulate_labels(n_labels, 30, per_item=30)


SHAPES = {
    "text ids": simulate_scaled,
    "numbers": lambda n: simulate_scaled(n, 0),
    "whole ids": lambda n: to_integer_ids(simulate_scaled(n)),
    "whole ids, numbers": lambda n: to_integer_ids(simulate_scaled(n, 0)),
    "UUIDs": simulate_uuid_ids,
    "100,000 raters, heavy-tailed": lambda n: simulate_labels(n, 100_000, is_heavy_tailed=True),
    "dense panel of 30": simulate_dense_panel,
    "1,500 classes": lambda n: to_named_classes(simulate_labels(n, 2000, 1500)),
    "1,200 raters, 56 classes": lambda n: to_named_classes(simulate_labels(n, 1200, 56)),
    "an item with 100,000 labels": simulate_large_item,
    "1,000 targets": simulate_many_targets,
    "wide sheet of 30": lambda n: simulate_dense_panel(n).pivot(
        "worker", index="task", values="label"
    ),
}

if __name__ == "__main__":
    shape, n_labels, path = sys.argv[1:]
    SHAPES[shape](int(n_labels)).write_csv(path)
