"""Detect a forked process in which polars would deadlock.

A fork copies the state of polars' thread pool but not its threads, and the pool cannot restart.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from consensio.core.errors import InputError

_pool_process_id: int | None = None  # the process that started the pool


def check_fork_safety() -> None:
    """Raise if an ancestor process started the pool."""
    if _pool_process_id not in (None, os.getpid()):
        raise InputError(
            "This process was forked after its parent used consensio or polars, whose thread pool "
            "deadlocks after a fork. Use the 'spawn' start method, as in "
            "multiprocessing.get_context('spawn'), or use threads."
        )


def register_pool_use() -> None:
    """Record that this process uses the pool. Raise if an ancestor process started it."""
    global _pool_process_id
    check_fork_safety()
    _pool_process_id = os.getpid()


def _detect_pool_threads() -> None:
    """On Linux, also detect a pool that the application started by calling polars itself."""
    if _pool_process_id is None and "polars" in sys.modules:
        for path in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):  # The thread has exited.
                if re.match(rb"polars-\d", path.read_bytes()):
                    register_pool_use()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_detect_pool_threads)
