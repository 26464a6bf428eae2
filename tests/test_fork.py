"""A call in a forked child works, or raises an error that names `spawn`. It never deadlocks."""

import os
import subprocess
import sys

import pytest

from tests.factories import ROOT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")

SCRIPT = """
import os, signal, sys
import polars as pl
from consensio import InputError, aggregate, agreement, evaluate, load, simulate

labels, truth, setup, *calls = sys.argv[1:]
exec(setup)
for call in calls:
    if (process_id := os.fork()) == 0:
        signal.alarm(60)
        try:
            eval(call)
        except InputError as error:
            os._exit(2 if "spawn" in str(error) else 1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]), flush=True)
exec(setup)
"""
SUCCESS, SPAWN_ERROR = 0, 2
AGGREGATE_CALL = "aggregate(labels, method='majority')"


def run_forked_calls(setup, calls, directory):
    """Run `setup` in a parent and each call in a child. Return the exit status of each call."""
    paths = [ROOT / "examples" / name for name in ("tickets.csv", "tickets_truth.csv")]
    command = [sys.executable, "-c", SCRIPT, *paths, setup, *calls]
    output = subprocess.check_output(command, cwd=directory, text=True, timeout=600)
    return dict(zip(calls, map(int, output.split()), strict=True))


def test_call_after_call_in_parent_raises(tmp_path):
    setup = f"result = {AGGREGATE_CALL}; result.model.save('model.consensio'); result.summary"
    calls = [
        AGGREGATE_CALL,
        "aggregate(labels, model='model.consensio')",
        "agreement(labels)",
        "evaluate(labels, truth)",
        "result.model.predict(labels)",
        "result.items",
        "result.probabilities",
        "result.raters",
        "simulate(output='labels.csv')",
        "result.details['confusion']",
        "result.write('items', 'items.csv')",
        "result.next(5)",
        "result.report('report.html')",
    ]
    assert run_forked_calls(setup, calls, tmp_path) == dict.fromkeys(calls, SPAWN_ERROR)


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
def test_call_after_polars_in_parent_raises(tmp_path):
    statuses = run_forked_calls("pl.read_csv(labels)", [AGGREGATE_CALL], tmp_path)
    assert statuses == {AGGREGATE_CALL: SPAWN_ERROR}


def test_call_after_only_imports_in_parent_succeeds(tmp_path):
    assert run_forked_calls("", [AGGREGATE_CALL], tmp_path) == {AGGREGATE_CALL: SUCCESS}
