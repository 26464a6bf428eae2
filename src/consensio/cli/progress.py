"""Report the progress of slow commands on standard error."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from consensio.engine.loop import Iteration

COMPILING_MESSAGE = "Compiling for this machine, which takes a few seconds. Later runs skip this."
PROGRESS_DELAY_SECONDS = 1.0


@contextmanager
def report_progress() -> "Iterator[Callable[[Iteration], None] | None]":
    """Yield a callback that updates the progress bar, or None if stderr is not a terminal."""
    from consensio.numerics.jit import register_compile_callback

    with (
        register_compile_callback(lambda: print(COMPILING_MESSAGE, file=sys.stderr)),
        _open_progress_bar() as callback,
    ):
        yield callback


@contextmanager
def _open_progress_bar() -> "Iterator[Callable[[Iteration], None] | None]":
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("reading", total=None)

    def update_bar(iteration: "Iteration") -> None:
        # The total exceeds the limit because a full bar stops its timer, and stages may follow.
        completed, total = iteration.number, iteration.limit + 1
        bar.update(task, description=iteration.stage, completed=completed, total=total)

    timer = threading.Timer(PROGRESS_DELAY_SECONDS, bar.start)
    timer.start()
    try:
        yield update_bar
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
