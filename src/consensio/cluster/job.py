"""Read, encode and fit on a cluster."""

import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TypeVar

from consensio.cluster.client import connect_client
from consensio.core.errors import InputError
from consensio.core.kinds import Kinds
from consensio.core.options import Options
from consensio.engine.executor import Executor
from consensio.io.directories import check_workbook_formats, list_files
from consensio.io.files import format_path
from consensio.io.inputs import Data, exclude_files, list_inputs, list_paths
from consensio.preprocessing.encoding import encode_labels

ResultT = TypeVar("ResultT")


def fit_on_cluster(
    cluster: object,
    data: Data,
    gold: Data | None,
    options: Options,
    supported_kinds: Kinds,
    threads: int | None,
    fit: Callable[..., ResultT],
) -> ResultT:
    """Return `fit(dataset, create_tables=...)`. The client stays open while the result exists."""
    if options.tags or options.columns or options.format not in (None, "long"):
        raise InputError("A cluster reads only long tables, with one label in each row.")
    files = _list_files(data, gold)
    with ExitStack() as cleanup:
        client = connect_client(cluster, Executor.from_threads(threads).thread_count, cleanup)
        # These import Dask, which is optional. `connect_client` has checked that it is installed.
        from consensio.cluster.executor import DaskExecutor
        from consensio.cluster.inputs import read_partitions
        from consensio.cluster.tables import PartitionedTables

        executor = DaskExecutor(1, client)
        inputs = read_partitions(files, gold, options, executor)
        partitioned = encode_labels(inputs, options, supported_kinds, executor)
        partitioned.dataset.metadata.paths.extend(files)  # Skipped files are inputs too.
        create_tables = partial(PartitionedTables, partitioned, executor)
        result = fit(partitioned.dataset, create_tables=create_tables)
        weakref.finalize(result, cleanup.pop_all().close)
        return result


def _list_files(data: Data, gold: Data | None) -> list[Path]:
    """Return absolute paths, because workers have their own working directories."""
    if not all(isinstance(part, str | os.PathLike) and part != "-" for part in list_inputs(data)):
        raise InputError("A cluster requires files or a directory that every worker can read.")
    for path in (Path(part).expanduser() for part in list_inputs(data)):
        check_workbook_formats(path, list_files(path))
    files = list_paths(exclude_files(data, list_paths(gold)))
    for file in files:
        if not file.is_file():
            raise InputError(f"There is no such file for the workers to read: {format_path(file)}")
    if not files:
        raise InputError("There are no label files to read.")
    return [file.absolute() for file in files]
