"""Time every method against crowd-kit, from a pandas frame to a pandas frame."""

import json
import os
import sys
from functools import cache
from pathlib import Path

from benchmarks.speed.processes import (
    create_labels_file,
    format_title,
    list_methods,
    run_library_call,
    run_process,
)

TWENTY_ITERATIONS = {"n_iter": 20, "tol": -1e9}
# By method: its settings, and the crowd-kit class and settings that do the same computation.
EQUIVALENT_SETTINGS = {
    "majority": ({}, "MajorityVote", {}),
    "dawid-skene": ({"max_iter": 20, "tol": 0}, "DawidSkene", TWENTY_ITERATIONS),
    "one-coin": ({"max_iter": 20, "tol": 0}, "OneCoinDawidSkene", TWENTY_ITERATIONS),
    "mace": ({"max_iter": 20, "tol": 0}, "MACE", {"n_iter": 20, "n_restarts": 1}),
}


def compare_with_crowd_kit():
    classes, numbers = (
        create_labels_file(shape, 10**6) for shape in ("whole ids", "whole ids, numbers")
    )

    @cache
    def run_peer(name):
        _, peer_class, peer_settings = EQUIVALENT_SETTINGS[name]
        return run_library_call(classes, peer_class, **peer_settings)

    for name, kind in list_methods():
        settings = EQUIVALENT_SETTINGS[name][0] if name in EQUIVALENT_SETTINGS else {}
        path = numbers if kind == "continuous" else classes
        own_run = run_library_call(path, "aggregate", kind=kind, method=name, set=settings)
        peer_run = run_peer(name if name in EQUIVALENT_SETTINGS else "dawid-skene")
        yield _build_row(
            format_title(name, kind), own_run, peer_run, is_equivalent=name in EQUIVALENT_SETTINGS
        )
    if directory := os.environ.get("CONSENSIO_DATASETS"):
        web = Path(directory, "web", "labels.csv").absolute()
        own_run = run_library_call(web, "aggregate", kind="ordinal", method="separating-width")
        peer_run = run_library_call(web, "DawidSkene", **TWENTY_ITERATIONS | {"n_iter": 100})
        yield _build_row("`separating-width` on `web`, beside 100 iterations", own_run, peer_run)


def _build_row(name, own_run, peer_run, is_equivalent=False):
    row = {"Method": name, "consensio": own_run}
    if not own_run.is_rejected:
        row |= {"crowd-kit": peer_run, "Times faster": peer_run.seconds / own_run.seconds}
    if is_equivalent:
        matches = [
            a == b for a, b in zip(*map(json.loads, (own_run.output, peer_run.output)), strict=True)
        ]
        row["Same labels"] = f"{sum(matches) / len(matches):.2%}"
    return row


def measure_iteration():
    for n_labels in 10**6, 10**7:
        path = create_labels_file("text ids", n_labels)
        yield json.loads(run_process(sys.executable, "-m", "benchmarks.speed.sweep", path).output)
