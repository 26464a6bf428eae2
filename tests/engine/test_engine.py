import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import consensio
from consensio.engine.executor import Executor, Partitioned
from consensio.engine.loop import Loop
from consensio.methods import DawidSkene
from tests.factories import simulate_discrete_crowd


def test_statistics_are_added_in_block_order():
    later_block_started = Event()

    def compute_statistics(index):
        if index == 0:  # Block 0 finishes after block 1.
            assert later_block_started.wait(timeout=30)
        elif index == 2:
            later_block_started.set()
        return [index], 1

    indices = list(range(20))
    assert Executor(2).sum_blocks(compute_statistics, Partitioned(indices)) == (indices, 20)


def test_update_blocks_replaces_state_and_sums_statistics():
    state = Partitioned([1, 2, 3])
    total = Executor(2).update_blocks(lambda old, factor: (old * factor, old), state, state, 10)
    assert (state.parts, total) == ([10, 20, 30], 6)


def test_loop_stops_at_tolerance_and_reports_iterations():
    reported = []
    loop = Loop(callback=reported.append)
    assert loop.run("halving", lambda x: (x / 2, x), 1, max_iter=50, tol=0.2) == 1 / 16
    assert loop.converged
    assert reported == loop.history == [("halving", n + 1, 50, 2**-n) for n in range(4)]


@pytest.mark.parametrize(("objective", "tol"), [(1.0, 0), (math.nan, 1)])
def test_loop_is_not_converged_at_max_iter(objective, tol):
    loop = Loop()
    loop.run("stage", lambda x: (x, objective), None, max_iter=5, tol=tol)
    assert (loop.converged, len(loop.history)) == (False, 5)


def test_concurrent_calls_return_equal_results(small_blocks):
    labels, _ = simulate_discrete_crowd()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: consensio.aggregate(labels, threads=2).items, range(4)))
    assert all(result.equals(results[0]) for result in results)


def test_methods_are_immutable_and_picklable():
    method = DawidSkene(max_iter="7")
    assert (
        pickle.loads(pickle.dumps(method))
        == method
        == DawidSkene().replace_parameters({"max-iter": 7})
    )
    with pytest.raises(AttributeError):
        method.max_iter = 8
