"""Write a partitioned table from the workers, as a directory of parts or as one file."""

import secrets
import shutil
from functools import partial
from pathlib import Path

import polars as pl

from consensio.cluster.executor import DaskExecutor
from consensio.engine.executor import Partitioned
from consensio.io.writers.files import Destination, open_atomic, wrap_write_errors, write_table

_HAS_HEADER = {".csv": True, ".tsv": True, ".jsonl": False, ".ndjson": False}


def write_parts(
    parts: Partitioned[pl.DataFrame], destination: Destination, escape: bool, executor: DaskExecutor
) -> None:
    """Write `parts` atomically. A `destination` without an extension is a Parquet directory."""
    path = Path(destination).expanduser().absolute()
    suffix = path.suffix.lower() or ".parquet"
    if suffix == ".xlsx":  # A sheet has at most about a million rows, which the driver can hold.
        write_table(pl.concat(executor.iter_parts(parts)), path)
        return
    temporary_directory = path.with_name(f".{secrets.token_hex(8)}.part")
    files = [temporary_directory / f"part-{index:05}{suffix}" for index in range(len(parts.parts))]
    try:
        with wrap_write_errors(path):
            temporary_directory.mkdir()
            write_part = partial(write_table, escape=escape)
            paths = executor.submit_values(files)
            executor.collect_parts(executor.map_blocks(write_part, parts, paths))
            if path.suffix:
                _concat_files(files, path, suffix)
                return
            for orphan in set(temporary_directory.iterdir()) - set(files):  # from a dead worker
                orphan.unlink()
            temporary_directory.rename(path)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _concat_files(files: list[Path], path: Path, suffix: str) -> None:
    with open_atomic(path) as output:
        if suffix not in _HAS_HEADER:
            pl.scan_parquet(files, glob=False, low_memory=True).sink_parquet(output)
            return
        header = b""
        for index, file in enumerate(files):
            with file.open("rb") as part:
                if _HAS_HEADER[suffix] and not index:
                    header = part.readline()
                    while header.count(b'"') % 2:  # A column name contains a line break.
                        header += part.readline()
                part.seek(len(header) if index else 0)
                shutil.copyfileobj(part, output)
