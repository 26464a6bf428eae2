"""A cluster on this machine that other users cannot connect to."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import dask.config
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT


class _NoHttpServer:
    """Dask starts an unauthenticated HTTP server on every node, even without a dashboard."""

    def start_http_server(self, *arguments: object, **keywords: object) -> None:
        pass


class _Scheduler(_NoHttpServer, Scheduler):  # type: ignore[misc]
    pass


class _Worker(_NoHttpServer, Worker):  # type: ignore[misc]
    pass


@contextmanager
def start_local_cluster(n_workers: int) -> Iterator[Any]:
    """Start single-threaded workers on the loopback interface, with temporary TLS credentials."""
    security = Security.temporary()
    network = {"host": "127.0.0.1", "protocol": "tls", "security": security}
    worker_options = {
        "worker_class": _Worker,
        "nthreads": 1,
        "memory_limit": MEMORY_LIMIT // n_workers,
        "silence_logs": logging.CRITICAL,
    }
    worker = {"cls": Nanny, "options": network | worker_options}
    with ExitStack() as cleanup:
        # Workers import from their scratch directory, whose default parent all users share.
        directory = cleanup.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        with dask.config.set(temporary_directory=directory), _hide_main_module():
            cluster = SpecCluster(
                workers=dict.fromkeys(range(n_workers), worker),
                scheduler={"cls": _Scheduler, "options": network | {"port": 0, "dashboard": False}},
                security=security,
                silence_logs=logging.CRITICAL,
            )
        yield cleanup.enter_context(cluster)


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Spawned processes import `__main__`, which would rerun a script that has no main guard."""
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
