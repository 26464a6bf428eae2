"""Connect to a Dask cluster, or start a local one."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option

CONNECT_TIMEOUT_SECONDS = 10  # for the scheduler, and again for its first worker
INSTALL_COMMAND = 'pip install "dask[distributed]>=2025.1" "cryptography>=43"'  # the cluster extra


def connect_client(cluster: object, n_local_workers: int, cleanup: ExitStack) -> Any:
    """Return a Dask client. `cleanup` closes what is opened here, never the caller's client."""
    _require_package("distributed")
    from distributed import Client

    if isinstance(cluster, Client):
        client = cluster
    elif not isinstance(cluster, str):
        raise InputError(
            Option("cluster"), f" must be an address or a Dask client, not {format_value(cluster)}."
        )
    else:
        address = cluster
        if cluster.lower() == "local":
            _require_package("cryptography")
            from consensio.cluster.local import start_local_cluster

            # The client takes its credentials from the cluster object.
            address = cleanup.enter_context(start_local_cluster(n_local_workers))
        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            cleanup.enter_context(client)
        except TypeError:  # Dask raises this for a TLS address without credentials.
            raise InputError(
                f"There are no TLS credentials for {format_value(cluster)}. Set "
                "distributed.comm.tls in the Dask configuration, or pass a Dask client."
            ) from None
        except (OSError, ValueError):
            raise InputError(f"Cannot reach a Dask scheduler at {format_value(cluster)}.") from None
    if client.status != "running":
        raise InputError("The Dask client is closed.")
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise InputError("The Dask scheduler has no workers.") from None
    return client


def _require_package(name: str) -> None:
    if find_spec(name) is None:
        raise InputError(Option("cluster"), f" requires the package {name}. Run: {INSTALL_COMMAND}")
