"""File format detection, and the Parquet source."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.source import Source
from consensio.io.formats.csv import CsvSource
from consensio.io.formats.dataframe import encode_scalar_column
from consensio.io.formats.excel import ExcelSource
from consensio.io.formats.inspect_archive import convert_archive
from consensio.io.formats.json import JsonSource
from consensio.io.formats.text import decode_text, open_binary
from consensio.io.limits import check_decompressed_size

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".eval", *_JSON_SUFFIXES)
_GZIP_MAGIC, _PARQUET_MAGIC, _ZIP_MAGIC, _XLS_MAGIC = (
    b"\x1f\x8b",
    b"PAR1",
    b"PK\x03\x04",
    b"\xd0\xcf\x11\xe0",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class ParquetSource(Source):
    content: Path | bytes
    schema: dict[str, pl.DataType]

    def read_frame(self, names: Sequence[str]) -> pl.DataFrame:
        with _wrap_read_errors(self.name):
            return pl.read_parquet(self.content, columns=list(names), glob=False)

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        names = [self.header[position] for position in positions]
        frame = self.read_frame(names)
        return [encode_scalar_column(frame[name], self.name) for name in names]

    def list_scalar_positions(self) -> list[int]:
        return [
            position for position, dtype in enumerate(self.schema.values()) if not dtype.is_nested()
        ]


def open_file(path: Path, options: Options, is_known: Callable[[str], bool]) -> Source:
    """Open `path`, or standard input for "-". See `find_header` for `is_known`."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else format_path(path)
    with _wrap_read_errors(name):
        content = _load_content(path, name)
        source = _open_content(name, content, get_suffix(path), options, is_known)
    return source if is_stdin else replace(source, path=path)


def open_sheets(path: Path, is_known: Callable[[str], bool]) -> list[ExcelSource]:
    """Open every sheet of the workbook at `path`, or at standard input for "-"."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else format_path(path)
    with _wrap_read_errors(name):
        content = _load_content(path, name)
        if not _read_prefix(content).startswith(_ZIP_MAGIC):
            raise InputError(
                Option("rater", "@sheet"), f" requires an xlsx workbook, and {name} is not one."
            )
        sheets = ExcelSource.open_sheets(name, _read_bytes(content), is_known)
    return sheets if is_stdin else [replace(sheet, path=path) for sheet in sheets]


def _load_content(path: Path, name: str) -> Path | bytes:
    """Return `path`, or its bytes if it is compressed or a pipe, which can be read only once."""
    content: Path | bytes = path
    if (is_stdin := str(path) == "-") or not path.is_file():
        content = sys.stdin.buffer.read() if is_stdin else path.read_bytes()
    is_compressed = _read_prefix(content).startswith(_GZIP_MAGIC)
    return _decompress_gzip(content, name) if is_compressed else content


def format_path(path: Path) -> str:
    """Format `path` for a message, escaping control characters."""
    return str(path) if str(path).isprintable() else repr(str(path))


def get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open_content(
    name: str, content: Path | bytes, suffix: str, options: Options, is_known: Callable[[str], bool]
) -> Source:
    signature = _read_prefix(content)
    if signature.startswith(_PARQUET_MAGIC) or suffix in (".parquet", ".pq"):
        with open_binary(content) as stream:
            schema = dict(pl.read_parquet_schema(stream))
        return ParquetSource(
            name=name, header=list(schema), first_row=1, content=content, schema=schema
        )
    if suffix == ".eval":
        return JsonSource.from_content(name, convert_archive(name, _read_bytes(content)), None)
    if signature.startswith(_ZIP_MAGIC):
        return ExcelSource.from_content(name, _read_bytes(content), options.sheet, is_known)
    if signature.startswith(_XLS_MAGIC):
        raise InputError(f"{name} is a legacy or encrypted Excel file. Save it as .xlsx or .csv.")
    if options.encoding is not None:
        content = decode_text(name, _read_bytes(content), options.encoding).encode()
    prefix = _read_prefix(content).removeprefix(b"\xef\xbb\xbf").lstrip()
    if suffix in _JSON_SUFFIXES or (
        suffix not in (".csv", ".tsv") and prefix.startswith((b"[", b"{"))
    ):
        return JsonSource.from_content(name, _read_bytes(content), None)
    return CsvSource.from_content(name, content, is_known)


def _read_prefix(content: Path | bytes) -> bytes:
    with open_binary(content) as stream:
        return stream.read(256)


def _read_bytes(content: Path | bytes) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def _decompress_gzip(content: Path | bytes, name: str) -> bytes:
    output = io.BytesIO()
    with open_binary(content) as compressed, gzip.open(compressed) as stream:
        while output.write(stream.read(1 << 22)):
            check_decompressed_size(name, compressed.tell(), output.tell())
    return output.getvalue()


@contextmanager
def _wrap_read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"No such file: {name}") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {name}: {format_value(error)}") from None
