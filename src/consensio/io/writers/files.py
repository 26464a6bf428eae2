"""Atomic table output, in the format given by the file extension."""

import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import polars as pl

from consensio.core.errors import InputError
from consensio.core.fork import check_fork_safety
from consensio.core.formatting import format_value
from consensio.data.column import cast_to_text, format_json
from consensio.io import formulas
from consensio.io.writers.excel import Choices, WorkbookLimitError, write_workbook

Destination = str | os.PathLike[str]


def _write_json_lines(table: pl.DataFrame, stream: IO[bytes]) -> None:
    _reject_binary(table)
    table.write_ndjson(stream)


_WRITERS: dict[str, Callable[[pl.DataFrame, IO[bytes]], object]] = {
    ".csv": pl.DataFrame.write_csv,
    ".tsv": partial(pl.DataFrame.write_csv, separator="\t"),
    ".parquet": pl.DataFrame.write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".xlsx": write_workbook,
}
TABLE_SUFFIXES = tuple(_WRITERS)
ANY_SUFFIX = ()
_DELIMITED_SUFFIXES = {".csv", ".tsv"}
_FLAT_SUFFIXES = {*_DELIMITED_SUFFIXES, ".xlsx"}


def check_destinations(
    destinations: Iterable[Destination | None],
    inputs: Iterable[Path],
    suffixes: Collection[str] | None = None,
) -> None:
    """Raise before fitting if a destination is invalid or would overwrite one of `inputs`."""
    check_fork_safety()
    suffixes = _WRITERS if suffixes is None else suffixes
    reserved_paths = [path.expanduser() for path in inputs]
    for path in (Path(entry).expanduser() for entry in destinations if entry is not None):
        if suffixes and path.suffix.lower() not in suffixes:
            raise InputError(
                f"Cannot infer the format of {str(path)!r}. Use one of {', '.join(suffixes)}."
            )
        with wrap_write_errors(path):
            with suppress(FileNotFoundError, NotADirectoryError):
                path.lstat()  # Since Python 3.14, `exists` hides errors such as ENAMETOOLONG.
            if not path.parent.is_dir():
                raise _build_write_error(path, "its directory does not exist")
            if any(_is_same_file(path, _resolve_stdin(other)) for other in reserved_paths):
                raise InputError(
                    f"Cannot write {str(path)!r}: it is also an input, or another output."
                )
            if path.exists() and not path.is_file():
                raise _build_write_error(path, "it is a directory, a pipe or a device")
            if path.exists() and not os.access(path, os.W_OK):
                raise _build_write_error(path, "it is read-only")
        reserved_paths.append(path)


def check_output_directories(directories: Sequence[Path]) -> None:
    """Raise unless `directories` are distinct, and each is new or empty."""
    for index, path in enumerate(directory.expanduser() for directory in directories):
        is_used = path.exists() and (path.is_file() or any(path.iterdir()))
        if is_used or not path.parent.is_dir() or directories[index] in directories[:index]:
            raise _build_write_error(
                path, "each partitioned table needs its own new or empty directory"
            )


def write_table(
    table: pl.DataFrame, destination: Destination, *, escape: bool = True, choices: Choices = ()
) -> None:
    """Write `table` atomically.

    `escape` enables formula escaping in CSV and TSV. `choices` validate the last column in xlsx.
    """
    path = Path(destination).expanduser()
    suffix = path.suffix.lower()
    with wrap_write_errors(path), open_atomic(path) as stream:
        if suffix in _DELIMITED_SUFFIXES:
            table = format_mixed_labels(table)
        if suffix in _FLAT_SUFFIXES:
            table = (
                escape_table(table)
                if escape and suffix in _DELIMITED_SUFFIXES
                else flatten_table(table)
            )
        if suffix == ".xlsx":
            write_workbook(table, stream, choices)
        else:
            _WRITERS[suffix](table, stream)


def has_mixed_labels(table: pl.DataFrame) -> bool:
    """Whether "label" can have both classes and continuous values, whose rows have a "std"."""
    return {"label", "confidence", "std"} <= set(table.columns) and table["std"].has_nulls()


def format_mixed_labels(table: pl.DataFrame) -> pl.DataFrame:
    """Convert mixed labels to text, so that the class 4 is not written as 4.0."""
    return table.with_columns(cast_to_text(table["label"])) if has_mixed_labels(table) else table


def flatten_table(table: pl.DataFrame) -> pl.DataFrame:
    """Convert categorical columns to strings and nested columns to JSON."""
    _reject_binary(table)
    return pl.DataFrame([_flatten_column(column) for column in table])


def escape_table(table: pl.DataFrame) -> pl.DataFrame:
    """Flatten `table`, and escape formulas in its cells and header."""
    columns = [
        formulas.escape_formulas(column) if column.dtype == pl.String else column
        for column in flatten_table(table)
    ]
    return pl.DataFrame(
        dict(zip(formulas.escape_formulas(_get_header(table)), columns, strict=True))
    )


def has_formulas(table: pl.DataFrame, destination: Destination | None) -> bool:
    """Whether writing to `destination` (None is CSV on standard output) would escape a cell."""
    if destination is not None and Path(destination).suffix.lower() not in _DELIMITED_SUFFIXES:
        return False
    texts = [
        column
        for column in (_get_header(table), *flatten_table(table))
        if column.dtype == pl.String
    ]
    return any(formulas.is_formula(column).any() for column in texts)


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream to a temporary file that replaces `path` on success."""
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temporary_path.open("xb") as stream:
            if target.is_file():
                shutil.copymode(target, temporary_path)
            yield stream
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert errors raised while writing `path` to `InputError`."""
    try:
        yield
    except OSError as error:
        raise _build_write_error(path, error.strerror or str(error)) from None
    except WorkbookLimitError as error:
        raise _build_write_error(path, f"{error}. Write .csv or .parquet instead") from None
    except pl.exceptions.PolarsError as error:
        raise _build_write_error(path, format_value(error)) from None


def _build_write_error(path: Path, reason: str) -> InputError:
    return InputError(f"Cannot write {str(path)!r}: {reason}.")


def _reject_binary(table: pl.DataFrame) -> None:
    for column in table:
        if _has_binary(column.dtype):
            raise InputError(
                f"Column {format_value(column.name)} has binary data, which only .parquet supports."
            )


def _has_binary(dtype: object) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_has_binary(field.dtype) for field in dtype.fields)
    return _has_binary(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype == pl.Binary


def _get_header(table: pl.DataFrame) -> pl.Series:
    return pl.Series(table.columns, dtype=pl.String)


def _flatten_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return format_json(column)
    if isinstance(column.dtype, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    return column


def _resolve_stdin(path: Path) -> Path:
    """Standard input may be redirected from a file."""
    return Path("/dev/stdin") if str(path) == "-" else path


def _is_same_file(left: Path, right: Path) -> bool:
    if left.exists() and right.exists():
        return left.samefile(right)
    return os.path.realpath(left) == os.path.realpath(right)
