"""Map a function over blocks, and sum the results in block order."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Self, TypeVar

import numpy as np

from consensio.core.arrays import Integers
from consensio.core.fork import check_fork_safety, register_pool_use
from consensio.core.parameters import validate_integer

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclass(eq=False)
class Partitioned(Generic[T_co]):
    """One value per block, stored on the worker that holds the block.

    An executor replaces a `Partitioned` argument with the value for the current block.
    """

    parts: list[Any]


@dataclass(frozen=True)
class SortedSet:
    """Sorted, distinct, non-negative integers, as a statistic whose sum is the union."""

    values: Integers

    def __add__(self, other: Self) -> Self:
        # A stable sort merges two sorted runs many times faster than `np.union1d` hashes them.
        values = np.sort(np.append(self.values, other.values), kind="stable")
        return type(self)(values[np.diff(values, prepend=-1) > 0])


@dataclass(frozen=True)
class Executor:
    """Runs pure functions of one block on threads.

    Statistics are arrays, numbers or (named) tuples of them. They are added in block order, so
    results are bitwise identical for any `thread_count`.
    """

    thread_count: int

    @classmethod
    def from_threads(cls, threads: int | None) -> Self:
        register_pool_use()
        if threads is None:
            return cls(_count_available_cores())
        return cls(validate_integer("threads", threads, 1))

    def map_blocks(self, function: Callable[..., T], *arguments: object) -> Partitioned[T]:
        """Return `function(*arguments)` for each block."""
        return Partitioned(list(self._map_in_order(function, arguments)))

    def sum_blocks(self, function: Callable[..., T], *arguments: object) -> T:
        """Return the sum of `function(*arguments)` over the blocks."""
        return reduce(add_statistics, self._map_in_order(function, arguments))

    def update_blocks(
        self, function: Callable[..., tuple[Any, T]], state: Partitioned[Any], *arguments: object
    ) -> T:
        """Store the first result of `function` in `state`, and return the sum of the second."""

        def iter_statistics() -> Iterator[T]:
            results = self._map_in_order(function, arguments)
            for index, (new_state, statistics) in enumerate(results):
                state.parts[index] = new_state
                yield statistics

        return reduce(add_statistics, iter_statistics())

    def collect_parts(self, partitioned: Partitioned[T], /) -> list[T]:
        check_fork_safety()
        return partitioned.parts

    def _map_in_order(self, function: Callable[..., T], args: tuple[object, ...]) -> Iterator[T]:
        check_fork_safety()
        n_blocks = next(len(arg.parts) for arg in args if isinstance(arg, Partitioned))

        def run_block(index: int) -> T:
            return function(*(a.parts[index] if isinstance(a, Partitioned) else a for a in args))

        thread_count = min(self.thread_count, n_blocks)
        if thread_count == 1:
            yield from map(run_block, range(n_blocks))
            return
        # A pool per pass costs microseconds, and ensures that no thread outlives a fit or a fork.
        with ThreadPoolExecutor(thread_count) as pool:
            pending: deque[Future[T]] = deque()
            for index in range(n_blocks):
                pending.append(pool.submit(run_block, index))
                if len(pending) > 2 * thread_count:  # Bounds the memory of pending results.
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def _count_available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def add_statistics(left: Any, right: Any) -> Any:
    """Return `left + right`, adding tuples elementwise."""
    if isinstance(left, tuple):
        return getattr(type(left), "_make", tuple)(map(add_statistics, left, right))
    return left + right
