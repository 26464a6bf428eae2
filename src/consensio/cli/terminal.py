"""Print tables to standard output: truncated for a terminal, as complete CSV for a pipe."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from consensio.core.errors import InputError
from consensio.core.escaping import escape_control_characters
from consensio.io.writers.files import (
    escape_table,
    flatten_table,
    format_mixed_labels,
    has_mixed_labels,
)

_MAX_ROW_COUNT = 10
_CHUNK_ROW_COUNT = 1 << 18


def print_table_or_csv(
    table: pl.DataFrame, title: str, max_rows: int = _MAX_ROW_COUNT, csv_only: Sequence[str] = ()
) -> None:
    """`csv_only` names the columns to omit on a terminal."""
    if sys.stdout.isatty():
        print_table(table.drop(csv_only, strict=False), title, max_rows)
    else:
        print_csv(table)


def print_csv(table: pl.DataFrame, *, escape: bool = True, header: bool = True) -> None:
    table = format_mixed_labels(table)
    # Write chunks through Python, which raises BrokenPipeError when the reader has exited.
    try:
        for start in range(0, max(len(table), 1), _CHUNK_ROW_COUNT):
            chunk = table.slice(start, _CHUNK_ROW_COUNT)
            chunk = escape_table(chunk) if escape else flatten_table(chunk)
            sys.stdout.buffer.write(chunk.write_csv(include_header=header and not start).encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        with suppress(OSError):  # Otherwise Python retries the write at exit.
            sys.stdout.close()
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def print_table(
    table: pl.DataFrame, title: str, max_rows: int = _MAX_ROW_COUNT, total_rows: int = 0
) -> None:
    """Pass `total_rows` if `table` is only the first partition of a larger table."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, caption_justify="left")
    for series in table:
        name = Text(_format_cell(series.name))
        grid.add_column(name, justify="right" if series.dtype.is_numeric() else "left")
    is_mixed = has_mixed_labels(table)
    for row in format_mixed_labels(table).head(max_rows).iter_rows(named=True):
        if is_mixed and row["std"] is not None:
            with suppress(ValueError):
                row["label"] = float(row["label"])
        grid.add_row(*(Text(_format_cell(value)) for value in row.values()))
    if (omitted_count := max(total_rows, len(table)) - grid.row_count) > 0:
        grid.caption = f"and {omitted_count:,} more"
    Console().print(grid)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e9 else f"{value:.3g}"
    text = "" if value is None else escape_control_characters(str(value)[:200])
    encoding = sys.stdout.encoding or "utf-8"  # Column widths must include the escape sequences.
    return text.encode(encoding, "backslashreplace").decode(encoding)
