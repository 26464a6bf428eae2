"""Shared test data, and accessors for results."""

from pathlib import Path

import numpy as np
import polars as pl

from consensio.api.datasets import read_dataset
from consensio.core.kinds import ALL_KINDS, Kind
from consensio.core.options import Options
from consensio.engine.executor import Executor
from consensio.methods import REGISTRY

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "examples" / "tickets.csv"

METHOD_KIND_PAIRS = [
    (name, str(kind))
    for name, method in REGISTRY.items()
    for kind in Kind
    if method.can_fit(kind, n_classes=3)
]
DEGENERATE_ROWS = {
    "one label": [(0, 0, 1)],
    "one item": [(0, rater, rater % 3) for rater in range(7)],
    "one rater": [(item, 0, item % 3) for item in range(7)],
    "one class": [(item, rater, 2) for item in range(4) for rater in range(3)],
    "one label per rater": [(item, item, item % 3) for item in range(7)],
    "full agreement": [(item, rater, item % 3) for item in range(6) for rater in range(3)],
    "no agreement": [(item, rater, (item + rater) % 3) for item in range(6) for rater in range(3)],
    "two components": [(i, i // 3 * 2 + j, (i + j * i) % 3) for i in range(6) for j in range(2)],
    "large item": [(0, j, j % 7 // 3) for j in range(1500)] + [(1, 0, 1), (1, 1, 1)],
    "one-label target": [(0, 0, 1, "a"), (0, 1, 2, "a"), (1, 0, 1, "a"), (0, 2, 7, "b")],
}


def build_table(*rows):
    """Return a frame of (item, rater, label[, target]) tuples."""
    names = ["item", "rater", "label", "target"][: len(rows[0])]
    return pl.DataFrame(rows, names, orient="row")


def draw_assignments(rng, n_items, n_raters, per_item):
    """Return the item and rater index of each label, with `per_item` distinct raters per item."""
    rater = rng.random((n_items, n_raters)).argsort(axis=1)[:, :per_item]
    return np.repeat(np.arange(n_items), per_item), rater.ravel()


def simulate_discrete_crowd(n_items=200, n_raters=12, per_item=5, n_classes=3, seed=0):
    """Return the labels and the truth. Accuracy increases with the rater index."""
    rng = np.random.default_rng(seed)
    item, rater = draw_assignments(rng, n_items, n_raters, per_item)
    truth = rng.integers(n_classes, size=n_items)
    reports_truth = rng.random(len(item)) < np.linspace(0.2, 0.95, n_raters)[rater]
    label = np.where(reports_truth, truth[item], rng.integers(n_classes, size=len(item)))
    return pl.DataFrame({"item": item, "rater": rater, "label": label}), truth


def simulate_continuous_crowd(n_items=200, n_raters=12, per_item=5, seed=0):
    """Return the labels and the truth. Noise decreases with the rater index, from 2 to 0.3."""
    rng = np.random.default_rng(seed)
    item, rater = draw_assignments(rng, n_items, n_raters, per_item)
    truth = rng.normal(10, 3, n_items)
    label = rng.normal(truth[item], np.geomspace(2, 0.3, n_raters)[rater])
    return pl.DataFrame({"item": item, "rater": rater, "label": label}), truth


def simulate_crowd(kind, *args, **options):
    return (simulate_continuous_crowd if kind == "continuous" else simulate_discrete_crowd)(
        *args, **options
    )


def get_fast_settings(method, max_iter=8):
    """Return parameters that limit the iterations of the named method, if it iterates."""
    return {"max_iter": max_iter} if "max_iter" in REGISTRY[method].get_parameter_specs() else {}


def encode_labels(frame, kind, gold=None):
    """Return the `Labels` of the first target group, as passed to `Method.fit`."""
    return read_dataset(frame, gold, Options(kind=kind), ALL_KINDS, Executor(1)).groups[0].labels


def get_result_tables(result):
    tables = [result.items, result.raters, *result.details.values()]
    return tables if result.kind == "continuous" else [*tables, result.probabilities]


def get_probability_matrix(result):
    return result.probabilities["probability"].to_numpy().reshape(len(result.items), -1)


def get_objectives(result):
    return np.array([iteration.objective for iteration in result.history])


INJECTION_STRINGS = [
    "<script>window.hit=1</script>",
    '"><img src=x.png onerror=window.hit=1>',
    "</template></table><svg onload=window.hit=1>",
    "' autofocus onfocus='window.hit=1",
    "{{ 7*7 }} <!-- &amp; $x$",
    "</title></style><h1 id=planted>" + "W" * 25,
]
PHONE_WIDTH = 390
