"""An executor that runs each pass as Dask tasks.

Every task is a pure function of files and of other tasks, and the driver scatters nothing, so the
scheduler can recompute whatever a lost worker held.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np
import polars as pl
from distributed import Future, KilledWorker
from distributed.client import FutureCancelledError

from consensio.core.errors import InputError
from consensio.core.fork import check_fork_safety
from consensio.engine.executor import Executor, Partitioned, add_statistics

T = TypeVar("T")
_FAN_IN = 8  # the number of statistics that one task, or the driver, sums
_MAX_INLINE_BYTES = 1_000_000


class TaskResult:
    """Wraps a value to report its size, by which Dask decides to transfer or spill it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return _estimate_size(self.value)


class _Placeholder(NamedTuple):
    """An argument that is replaced by the result of another task."""

    dependency_index: int


@dataclass(frozen=True)
class DaskExecutor(Executor):
    client: Any

    def map_blocks(self, function: Callable[..., T], *arguments: object) -> Partitioned[T]:
        partitioned = [argument for argument in arguments if isinstance(argument, Partitioned)]
        template = [
            _Placeholder(partitioned.index(value)) if isinstance(value, Partitioned) else value
            for value in arguments
        ]
        dependencies = list(zip(*(argument.parts for argument in partitioned), strict=True))
        return Partitioned(self._submit_tasks(function, template, dependencies))

    def sum_blocks(self, function: Callable[..., T], *arguments: object) -> T:
        return self._sum_parts(self.map_blocks(function, *arguments).parts)  # type: ignore[no-any-return]

    def update_blocks(
        self, function: Callable[..., tuple[Any, T]], state: Partitioned[Any], *arguments: object
    ) -> T:
        pairs = self.map_blocks(function, *arguments).parts
        state.parts[:] = self.select_element(pairs, 0)
        statistics = self.select_element(pairs, 1)
        del pairs
        return self._sum_parts(statistics)  # type: ignore[no-any-return]

    def collect_parts(self, partitioned: Partitioned[T], /) -> list[T]:
        check_fork_safety()
        try:
            return [part.value for part in self.client.gather(partitioned.parts)]
        except KilledWorker:
            raise InputError(
                "Several workers died on the same task, most likely out of memory. Increase their "
                "memory limit, or split the input into smaller files."
            ) from None
        except FutureCancelledError:
            raise InputError("The connection to the Dask scheduler was lost.") from None
        except ModuleNotFoundError as error:
            raise InputError(
                f"A worker cannot import {error.name}. Install consensio on every worker."
            ) from None

    def iter_parts(self, partitioned: Partitioned[T]) -> Iterator[T]:
        """Collect one part at a time, so that the driver never holds them all."""
        for part in partitioned.parts:
            yield from self.collect_parts(Partitioned([part]))

    def submit_values(self, values: Sequence[T]) -> Partitioned[T]:
        """Return one part on the workers for each value."""
        return Partitioned([self._submit_tasks(lambda x: x, [value], [()])[0] for value in values])

    def map_groups(
        self, function: Callable[..., T], groups: Sequence[Sequence[Any]]
    ) -> Partitioned[T]:
        """Compute `function(*parts)` for each group of parts."""
        return Partitioned(self._submit_tasks(function, None, groups))

    def select_element(self, parts: Sequence[Any], index: int) -> list[Any]:
        """Return futures for element `index` of each part."""
        return list(self.client.map(_select_element, parts, index=index, pure=False))

    def _submit_tasks(
        self,
        function: Callable[..., object],
        arguments: Sequence[object] | None,
        dependencies: Sequence[Sequence[Future]],
    ) -> list[Any]:
        check_fork_safety()
        # Pickled, so that Dask does not search the arguments for tasks and arrays arrive writable.
        call = cloudpickle.dumps((function, arguments))
        if len(call) * len(dependencies) > _MAX_INLINE_BYTES:  # Send it once to each worker.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                call = self.client.submit(bytes, call, pure=False)
        name = getattr(function, "__name__", "call").strip("_<>")
        inputs = [*map(list, dependencies)]
        # Not a keyword: Dask stores one over 100 kB under its name, a key that passes would share.
        calls = [call] * len(inputs)
        return list(self.client.map(_run_task, inputs, calls, key=name, pure=False))

    def _sum_parts(self, parts: list[Any]) -> Any:
        while len(parts) > _FAN_IN:
            groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
            parts = self.client.map(_add_results, groups, pure=False)
        return reduce(add_statistics, self.collect_parts(Partitioned(parts)))


def _run_task(dependencies: list[TaskResult], call: bytes) -> TaskResult:
    function, template = pickle.loads(call)
    values = [dependency.value for dependency in dependencies]
    if template is not None:
        values = [values[x.dependency_index] if type(x) is _Placeholder else x for x in template]
    return TaskResult(function(*values))


def _select_element(result: TaskResult, index: int) -> TaskResult:
    return TaskResult(result.value[index])


def _add_results(results: list[TaskResult]) -> TaskResult:
    return TaskResult(reduce(add_statistics, (result.value for result in results)))


def _estimate_size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, pl.Series | pl.DataFrame):
        return int(value.estimated_size())
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    return sum(map(_estimate_size, value)) if isinstance(value, list | tuple) else 64
