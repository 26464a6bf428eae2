"""JSON and JSON Lines: an array of objects, one object, or one object per line."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from types import NoneType
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.data.column import CHOICES_DTYPE, DictionaryColumn
from consensio.data.source import Source
from consensio.io.formats.text import decode_text
from consensio.io.limits import MAX_NESTING_DEPTH
from consensio.numerics.jit import kernel

RecordT = TypeVar("RecordT")
Label = str | list[Any] | None  # A list is a multiple-choice answer.

_QUOTE, _BACKSLASH, _CAPITAL_N, _CAPITAL_I = b'"\\NI'
_OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
# Python writes these literals for non-finite floats, although they are not valid JSON.
_NON_FINITE_LITERAL = re.compile(rb"NaN|-?Infinity")
# Text truncated inside an emoji has a lone surrogate. The group matches valid escapes.
_LONE_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, eq=False)
class JsonSource(Source):
    records: Sequence[msgspec.Raw]  # decoded once the required fields are known
    lines: bytes | None = None  # the content, if records are located by line number

    @classmethod
    def from_content(cls, name: str, content: bytes, path: Path | None) -> Self:
        content = normalize_json(name, content)
        is_list = re.match(rb"\s*\[", content) is not None
        try:
            records = _split_records(name, content, is_list)
        except InputError:
            content = _LONE_SURROGATE.sub(lambda match: match[1] or rb"\ufffd", content)
            records = _split_records(name, content, is_list)
        if not records:
            raise InputError(f"{name} is empty.")
        lines = None if is_list else content
        source = cls(name=name, header=(), path=path, first_row=1, records=records, lines=lines)
        return replace(source, header=source._list_keys())

    def decode_records(self, record_type: type[RecordT]) -> Iterator[RecordT]:
        """Decode the records lazily as `record_type`, which limits garbage collection work."""
        decode = msgspec.json.Decoder(record_type).decode
        for row, record in enumerate(self.records):
            try:
                yield decode(record)
            except msgspec.DecodeError as error:
                raise InputError(
                    f"{self.format_location(row)} has an unexpected structure: {error}."
                ) from None

    def read_values(self, names: Sequence[str]) -> list[list[Any]]:
        """Return one list per key in `names`, with None for records that lack the key."""
        try:
            record_type = _define_struct(names, Any)
        except ValueError:
            objects = list(self.decode_records(dict[str, Any]))
            return [[record.get(name) for record in objects] for name in names]
        rows = list(self.decode_records(record_type))
        return [list(map(attrgetter(field), rows)) for field in record_type.__struct_fields__]

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        names = [self.header[position] for position in positions]
        return [
            self._build_column(*column)
            for column in zip(names, self.read_values(names), strict=True)
        ]

    def list_scalar_positions(self) -> list[int]:
        columns = self.read_values(self.header)
        return [
            position for position, values in enumerate(columns) if _find_nested_row(values) is None
        ]

    def format_location(self, row: int) -> str:
        if self.lines is None:
            return f"{self.name}, record {self.first_row + row}"
        end = 0
        for record in self.records[: row + 1]:
            start = self.lines.index(bytes(record), end)
            end = start + len(record)
        return _format_line(self.name, self.lines, start)

    def _list_keys(self) -> list[str]:
        objects = self.decode_records(dict[str, msgspec.Raw])
        first = list(next(objects))
        # Usually the first record has all keys, which is faster to verify than to collect.
        with suppress(ValueError, msgspec.DecodeError):
            record_type = _define_struct(first, msgspec.Raw, forbid_unknown_fields=True)
            all(map(msgspec.json.Decoder(record_type).decode, self.records))
            return first
        return list(dict.fromkeys(chain(first, chain.from_iterable(objects))))

    def _build_column(self, name: str, values: list[Any]) -> DictionaryColumn:
        if (row := _find_nested_row(values)) is not None:
            raise InputError(
                f"{self.format_location(row)} holds an object or nested lists under "
                f"{format_value(name)}. Expected a number, a string, or a list of those."
            )
        return build_column(values)


def _find_nested_row(values: list[Any]) -> int | None:
    if is_label(values):
        return None
    return next((row for row, value in enumerate(values) if not is_label(value)), None)


def is_label(value: object) -> bool:
    """Whether a JSON value is a scalar or a list of scalars."""
    parts = value if isinstance(value, list) else [value]
    return {dict, list}.isdisjoint(map(type, parts))


def build_column(values: Sequence[Any]) -> DictionaryColumn:
    """Encode JSON values, each a scalar or a list of scalars."""
    series = build_series(values)
    if series.dtype != pl.String or list not in set(map(type, values)):
        return DictionaryColumn.from_series(series)
    is_list = pl.Series([type(value) is list for value in values])
    # Decoding in polars is much faster than converting each Python list.
    distinct = DictionaryColumn.from_series(series.set(~is_list, None))
    lists = distinct.replace_values(distinct.values.str.json_decode(CHOICES_DTYPE))
    return DictionaryColumn.from_lists(lists.to_series(), series)


def build_series(values: Sequence[Any]) -> pl.Series:
    """Return a series of the common type of `values`, or of strings if there is none."""
    types = set(map(type, values)) - {NoneType}
    if types in ({bool}, {float}):
        return pl.Series(values, dtype=pl.Boolean if bool in types else pl.Float64)
    if types == {int}:
        with suppress(OverflowError, TypeError):
            return pl.Series(values, dtype=pl.Int64)
    if types == {int, float} and all(abs(value) < 2**53 for value in values if value):
        return pl.Series(values, dtype=pl.Float64)
    if not types <= {str}:
        values = [value if type(value) is str else format_json_value(value) for value in values]
    return pl.Series(values, dtype=pl.String).replace("", None)


def parse_label(value: object) -> Label:
    """Return a list of scalars unchanged, and any other JSON value as the text of a CSV cell."""
    return value if isinstance(value, list) and is_label(value) else format_json_value(value)


def format_json_value(value: object) -> str | None:
    """Format a JSON value as a CSV cell, so that 1, 1.0 and "1" are equal."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and is_label(value):
        value = [format_json_value(tag) for tag in value if tag is not None]
    return msgspec.json.encode(value).decode().removesuffix(".0")


def _define_struct(keys: Sequence[str], field_type: object, **config: Any) -> type[msgspec.Struct]:
    """Define a struct with optional `keys`. Raises ValueError if a key needs JSON escaping."""
    rename = {f"field{number}": key for number, key in enumerate(keys)}
    fields: list[Any] = [(field, field_type, None) for field in rename]
    return msgspec.defstruct("Record", fields, rename=rename, gc=False, **config)


def normalize_json(name: str, content: bytes) -> bytes:
    """Check the encoding and nesting depth, and rewrite NaN and Infinity as valid JSON.

    msgspec rejects these literals. The parsers that accept them cannot skip unused fields, which
    makes them much slower on platform exports.
    """
    content = content.removeprefix(codecs.BOM_UTF8)
    decode_text(name, content)
    deep_offset, literal_offsets = _scan_structure(
        np.frombuffer(content, np.uint8), MAX_NESTING_DEPTH
    )
    if deep_offset >= 0:
        raise InputError(
            f"{_format_line(name, content, deep_offset)} nests lists and objects "
            f"more than {MAX_NESTING_DEPTH} deep (the limit)."
        )
    parts, end = [], 0
    for start in literal_offsets:
        if literal := _NON_FINITE_LITERAL.search(
            content, max(start - 1, end), start + len("Infinity")
        ):
            parts += [
                content[end : literal.start()],
                b"null" if literal[0] == b"NaN" else b'"%b"' % literal[0],
            ]
            end = literal.end()
    return b"".join([*parts, content[end:]])


@kernel
def _scan_structure(content: NDArray[np.uint8], max_depth: int) -> tuple[int, list[int]]:
    """Return the first offset beyond `max_depth` (or -1), and offsets of possible literals."""
    literal_offsets = []
    depth = offset = 0
    while offset < len(content):
        byte = content[offset]
        if byte == _QUOTE:
            offset += 1
            while offset < len(content) and content[offset] != _QUOTE:
                offset += 2 if content[offset] == _BACKSLASH else 1
        elif byte in (_CAPITAL_N, _CAPITAL_I):
            literal_offsets.append(offset)
        elif byte in (_CLOSE_LIST, _CLOSE_OBJECT):
            depth -= 1
        elif byte in (_OPEN_LIST, _OPEN_OBJECT):
            depth += 1
            if depth > max_depth:
                return offset, literal_offsets
        offset += 1
    return -1, literal_offsets


def _split_records(name: str, content: bytes, is_list: bool) -> list[msgspec.Raw]:
    try:
        if is_list:
            return msgspec.json.decode(content, type=list[msgspec.Raw])
        return msgspec.json.Decoder(msgspec.Raw).decode_lines(content)
    except msgspec.DecodeError as error:
        match = re.search(r"([^:]*) \(byte (\d+)\)", str(error))
    cause = match[1].strip() if match else "it ends too soon"
    offset = int(match[2]) if match else len(content.rstrip())
    column = offset - content.rfind(b"\n", 0, offset)
    raise InputError(
        f"{_format_line(name, content, offset)} is not valid JSON "
        f"at or before column {column:,}: {cause}."
    )


def _format_line(name: str, content: bytes, offset: int) -> str:
    number = content.count(b"\n", 0, offset) + 1
    return f"{name}, line {number}"
