"""The compilation policy for numba kernels."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from time import perf_counter
from typing import TypeVar, cast

import numba

from consensio.numerics.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., object])


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, as a serial loop that releases the GIL.

    Threads come from the executor: numba's own `parallel=True` is unsafe with concurrent callers
    and forks, and its sums vary with the thread count. Callers allocate the arrays, which reduces
    compile time.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # Without a writable cache directory or readable source, every process compiles.
    with suppress(RuntimeError, OSError):
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


class _FirstCompileListener(numba.core.event.Listener):  # type: ignore[misc]
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callbacks = [callback]

    def on_start(self, event: object) -> None:
        with suppress(IndexError):
            self._callbacks.pop()()

    def on_end(self, event: object) -> None:
        pass


def register_compile_callback(callback: Callable[[], None]) -> AbstractContextManager[object]:
    """Return a context that calls `callback` once, at the first kernel cache miss."""
    listener = _FirstCompileListener(callback)
    context = numba.core.event.install_listener("numba:compile", listener)
    return cast(AbstractContextManager[object], context)


@contextmanager
def measure_runtime() -> Iterator[Callable[[], float]]:
    """Yield a function that, after exit, returns the elapsed seconds excluding compile time."""
    compile_seconds: list[float] = []
    start = perf_counter()
    with numba.core.event.install_timer("numba:compiler_lock", compile_seconds.append):
        yield lambda: max(elapsed - sum(compile_seconds), 0)
        elapsed = perf_counter() - start
