"""Results that only the analyses of a local run read."""

from collections.abc import Callable
from typing import TypeVar

from consensio.engine.executor import Executor, Partitioned
from consensio.engine.labels import Labels

T = TypeVar("T")


def map_local_blocks(
    labels: Labels, function: Callable[..., T], *arguments: object
) -> Partitioned[T] | None:
    """Return `labels.map_blocks(function, *arguments)`, or None on a cluster."""
    return labels.map_blocks(function, *arguments) if type(labels.executor) is Executor else None
