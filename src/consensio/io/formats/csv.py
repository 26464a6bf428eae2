"""CSV and TSV files, with inference of the separator and the header row."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.data.cells import MAX_CELL_BYTES
from consensio.data.column import DictionaryColumn, collect_batches
from consensio.data.source import Source
from consensio.io.formats.text import decode_text, open_binary
from consensio.io.formulas import unescape_formulas
from consensio.io.inference.header import MAX_HEADER_ROW_COUNT, find_header
from consensio.numerics.jit import kernel

SEPARATORS = ",;\t|"
_SPACE = ord(" ")
_SAMPLE_BYTES = 1 << 17
CHUNK_BYTES = 1 << 23
# The sample may end inside a quoted cell.
_QUOTED_CELL = re.compile(r'(?<![^\t\r\n]) *"(?:[^"]|"")*+(?:" *(?![^\t\r\n])|\Z)')
_FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d+(e[-+]?\d+)?\s*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class CsvSource(Source):
    content: Path | bytes  # UTF-8
    separator: str
    line_end: str
    quote: str | None
    offset: int  # byte offset of the first data row
    is_padded: bool  # whether the header has spaces after its separators
    sample: list[list[str]]

    @classmethod
    def from_content(
        cls, name: str, content: Path | bytes, is_known: Callable[[str], bool]
    ) -> Self:
        """Infer the dialect and header of UTF-8 `content`. See `find_header` for `is_known`."""
        with open_binary(content) as stream:
            prefix = stream.read(_SAMPLE_BYTES) + stream.readline(MAX_CELL_BYTES)
        if b"\r\r\n" in prefix:  # Python's `csv` writes this on Windows without `newline=""`.
            with open_binary(content) as stream:
                return cls.from_content(name, re.sub(rb"\r\r+\n?", b"\n", stream.read()), is_known)
        if len(prefix) >= _SAMPLE_BYTES + MAX_CELL_BYTES:  # May end inside a multi-byte character.
            prefix = prefix.rstrip(bytes(range(128, 256)))
        text = decode_text(name, prefix).removeprefix("\ufeff")
        candidates = {
            separator: find_header(
                _read_rows(_parse_rows(text, separator), MAX_HEADER_ROW_COUNT), is_known
            )
            for separator in SEPARATORS
        }
        separator = max(SEPARATORS, key=candidates.__getitem__)
        if not candidates[separator].width:
            raise InputError(
                f"{name} is empty."
                if not text.strip(" \r\n,;\t")
                else f"{name} has no header: its first row is one oversized cell."
            )
        reader, header_row = _parse_rows(text, separator), candidates[separator].row
        *_, header = islice(reader, header_row + 1)
        leading_lines = prefix.splitlines(keepends=True)[: reader.line_num]
        return cls(
            name=name,
            header=unescape_formulas(pl.Series(header).str.strip_chars()).to_list(),
            first_row=header_row + 2,
            is_typed=False,
            default_decimal="point" if separator == "," else None,
            content=content,
            separator=separator,
            line_end="\r" if "\r" in text and "\n" not in text else "\n",
            quote=None if separator == "\t" and _has_bare_quotes(text) else '"',
            offset=sum(map(len, leading_lines)),
            is_padded=f"{separator} ".encode() in leading_lines[-1],
            sample=_read_rows(reader, None),
        )

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        return [*map(_clean_cells, self._read_raw(positions))]

    def _prepare_role(self, column: DictionaryColumn) -> DictionaryColumn:
        return _clean_cells(column)

    def _prepare_metadata(self, column: DictionaryColumn, position: int) -> DictionaryColumn:
        """Kept columns retain their whitespace, unless the file pads its separators."""
        return _clean_cells(column, should_strip=self.is_padded)

    def _read_raw(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        should_encode = [not self._has_high_cardinality(position) for position in positions]
        try:
            return collect_batches(self._iter_batches(positions), should_encode)
        except pl.exceptions.PolarsError as error:
            raise self._build_parse_error(error) from None

    def _iter_batches(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        n_columns, n_rows = len(self.header), 0
        schema = {str(position): pl.String() for position in range(n_columns)}
        dialect = ord(self.separator), ord(self.line_end), ord(self.quote) if self.quote else -1
        for chunk in self._iter_chunks():
            rows = pl.scan_csv(
                chunk,
                has_header=False,
                separator=self.separator,
                quote_char=self.quote,
                eol_char=self.line_end,
                schema=schema,
                missing_columns="insert",
                extra_columns="ignore",
                raise_if_empty=False,
            )
            batch = rows.select(*map(str, positions)).collect()
            data = np.frombuffer(chunk, np.uint8)
            line_ends = np.append(np.flatnonzero(data == dialect[1]) + 1, len(data))
            row = _find_overlong_row(data, line_ends, n_columns, *dialect)
            if row >= 0:
                raise InputError(
                    f"{self.format_location(n_rows + row)} has more cells than the header. Enclose "
                    f"values that contain {format_value(self.separator)} in double quotes."
                )
            n_rows += len(batch)
            yield batch

    def _iter_chunks(self) -> Iterator[bytes]:
        """Yield chunks of complete rows. Given a path, polars would memory-map the whole file."""
        with open_binary(self.content) as stream:
            size, start = stream.seek(0, io.SEEK_END), self.offset
            while start < size:
                stream.seek(start + CHUNK_BYTES if self.line_end == "\n" else size)
                length = min(stream.tell() + len(stream.readline()), size) - start
                stream.seek(start)
                lines = [stream.read(length)]
                n_quotes = _count_quotes(lines[0]) if self.quote else 0
                while n_quotes % 2 and (line := stream.readline()):
                    lines.append(line)
                    n_quotes += line.count(b'"')
                start += max(length, sum(map(len, lines)))
                yield b"".join(lines)

    def _has_high_cardinality(self, position: int) -> bool:
        """Such columns, typically measurements, are faster without dictionary encoding."""
        cells = {row[position] for row in self.sample if position < len(row)}
        if not self.should_encode_ids:
            return 10 * len(cells) > len(self.sample)
        return 2 * sum(bool(_FRACTION.fullmatch(cell)) for cell in cells) > len(self.sample)

    def _build_parse_error(self, error: Exception) -> InputError:
        with open_binary(self.content) as stream:
            lines = io.StringIO(decode_text(self.name, stream.read()), newline=None)
        row_number = next((n for n, line in enumerate(lines, 1) if line.count('"') % 2), None)
        if row_number is None:
            return InputError(f"{self.name} is not valid CSV: {format_value(error)}")
        return InputError(
            f"{self.name} has an unclosed double quote, probably in row {row_number}. Enclose a "
            "value that contains one in double quotes, and double the inner quote."
        )


def _read_rows(reader: Any, n_rows: int | None) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # A cell exceeds the limit of `csv`; polars has none.
        rows.extend(islice(reader, n_rows))
    return rows


def _parse_rows(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


@kernel
def _find_overlong_row(
    chunk: NDArray[np.uint8],
    line_ends: Integers,
    n_columns: int,
    separator: int,
    line_end: int,
    quote: int,
) -> int:
    """Return the first row of `chunk` (n_bytes,) with a value after `n_columns` cells, or -1.

    Polars ignores extra cells when it reads a subset of the columns. `quote` is -1 for none.
    """
    row = column = start = 0
    is_quoted, is_cell_start = False, True
    for end in line_ends:
        line, start, separator_count, quote_count = chunk[start:end], end, 0, 0
        for index in range(len(line)):  # This loop vectorizes, and clears most lines.
            separator_count += line[index] == separator
            quote_count += line[index] == quote
        if separator_count >= n_columns:  # Count again without the quoted separators.
            separator_count, is_open, can_open = 0, False, True
            for index in range(len(line)):
                is_quote, is_separator = line[index] == quote, line[index] == separator
                is_open ^= is_quote
                # A quote that opens inside a cell is literal, so the line needs the full scan.
                is_literal = is_quote & is_open & (not can_open)
                separator_count += (is_separator & (not is_open)) + n_columns * is_literal
                can_open = is_quote | is_separator
        if separator_count < n_columns and not quote_count % 2 and not is_quoted:
            row += 1
            continue
        for byte in line:
            if byte == quote and (is_quoted or is_cell_start):
                is_quoted, is_cell_start = not is_quoted, True  # A doubled quote reopens the cell.
            elif column >= n_columns and byte > _SPACE and (is_quoted or byte != separator):
                return row
            elif not is_quoted:
                row += byte == line_end
                column = (column + (byte == separator)) * (byte != line_end)
                is_cell_start = (byte == separator) | (byte == line_end)
    return -1


def _count_quotes(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord('"'))) if b'"' in text else 0


def _has_bare_quotes(text: str) -> bool:
    """Many programs write TSV without quoting, so a quote may be a literal character."""
    return '"' in _QUOTED_CELL.sub("", text)


def _is_unclean(cell: pl.Expr) -> pl.Expr:
    size = cell.str.len_bytes()
    return (
        (cell.str.strip_chars().str.len_bytes() != size) | (size == 0) | cell.str.starts_with("'")
    )


def _clean_cells(column: DictionaryColumn, *, should_strip: bool = True) -> DictionaryColumn:
    """Strip whitespace, replace blank cells with null, and undo formula escaping."""
    cells = column.values.to_frame("cell").lazy()
    if not cells.select(_is_unclean(pl.col("cell")).any()).collect(engine="streaming").item():
        return column
    values = column.values.str.strip_chars()
    if not should_strip:
        values = column.values.zip_with((values != "").fill_null(False), values)
    elif (is_space_quoted := column.values.str.starts_with(' "')).any():
        # Polars keeps the quotes of a cell that starts with a space.
        inner = values.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"')
        values = inner.zip_with(is_space_quoted.fill_null(False), values)
    return column.replace_values(unescape_formulas(values.replace("", None)))
