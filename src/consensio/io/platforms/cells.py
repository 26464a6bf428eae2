"""Cell parsing and table construction for tabular exports."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import msgspec
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.data.column import CHOICES_DTYPE, DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.io.formats.json import Label, format_json_value, parse_label
from consensio.io.platforms.export import Role, assign_roles, decode_column
from consensio.io.platforms.shapes import find_shape

Parsed = TypeVar("Parsed")
Transform = Callable[[pl.Expr], pl.Expr]
_SAMPLE_ROW_COUNT = 50_000
_CHOICES_DECODER = msgspec.json.Decoder(list[str | int] | dict[str, bool])


def read_text(source: Source, names: Iterable[str]) -> dict[str, DictionaryColumn]:
    """Read the named columns in one pass, as stripped text with null for blanks."""
    names = list(dict.fromkeys(names))
    columns = source.read([source.header.index(name) for name in names])
    if source.is_typed:
        columns = [
            replace(column, values=cast_to_text(column.values).str.strip_chars().replace("", None))
            for column in columns
        ]
    return dict(zip(names, columns, strict=True))


def map_values(column: DictionaryColumn, transform: Transform) -> DictionaryColumn:
    """Apply `transform` once per distinct value."""
    values = column.values.to_frame("value")
    return replace(column, values=values.select(transform(pl.col("value"))).to_series())


def select_roles(
    text: Mapping[str, DictionaryColumn], roles: Mapping[Role, str], **transforms: Transform
) -> dict[Role, DictionaryColumn]:
    """Return the column of each role, with the role's transform applied if there is one."""
    return {
        role: map_values(text[name], transforms[role])
        if isinstance(role, str) and role in transforms
        else text[name]
        for role, name in roles.items()
    }


def is_true(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().is_in(["true", "1"]).fill_null(False)


def match_keywords(*words: str) -> Transform:
    """Return a transform that lowercases `words` and replaces other values with null."""
    return lambda text: pl.when(text.str.to_lowercase().is_in(words)).then(text.str.to_lowercase())


def to_iso_time(text: pl.Expr, time_format: str) -> pl.Expr:
    """Convert times in `time_format` to ISO 8601, leaving other values unchanged."""
    time = text.str.to_datetime(time_format, strict=False, time_zone="UTC")
    return time.dt.to_string("%Y-%m-%dT%H:%M:%S").fill_null(text)


def assign_lists(column: DictionaryColumn, lists: pl.Series) -> DictionaryColumn:
    """Replace each scalar value of `column` by its entry in `lists`, unless that is null."""
    if lists.null_count() == len(lists):
        return column
    lists = pl.select(pl.coalesce(column.get_lists().cast(CHOICES_DTYPE), lists)).to_series()
    values = DictionaryColumn.from_lists(lists, column.values.set(lists.is_not_null(), None))
    return values.gather_rows(column.value_indices)


def split_choices(column: DictionaryColumn, separator: str) -> DictionaryColumn:
    """Convert the values that contain `separator` to lists."""
    text = column.values.set(~column.values.str.contains(separator, literal=True), None)
    return assign_lists(column, text.str.split(separator).list.eval(pl.element().str.strip_chars()))


def parse_json_choices(column: DictionaryColumn) -> DictionaryColumn:
    """Convert JSON lists, and JSON objects of booleans, to lists."""
    candidates = column.values.str.contains(r"^[\[{]").arg_true()
    if candidates.is_empty():
        return column
    selections: list[str | None] = [None] * len(column.values)
    for index, text in zip(candidates, column.values.gather(candidates), strict=True):
        with suppress(msgspec.DecodeError):  # Plain text can also start with a bracket.
            choices = _CHOICES_DECODER.decode(text)
            if isinstance(choices, list):
                choices = dict.fromkeys(map(str, choices), True)
            selections[index] = format_json_value([name for name in choices if choices[name]])
    lists = pl.Series(selections, dtype=pl.String).str.json_decode(CHOICES_DTYPE)
    return assign_lists(column, lists)


def parse_json_values(
    source: Source, name: str, column: DictionaryColumn, parse: Callable[[str], Parsed]
) -> list[Parsed | None]:
    """Apply `parse` to each dictionary value. Only values that a row uses can raise."""
    parsed: list[Parsed | None] = []
    for text in column.values.to_list():
        try:
            parsed.append(None if text is None else parse(text))
        except (msgspec.DecodeError, RecursionError) as error:
            rows = (column.value_indices == len(parsed)).nonzero()[0]
            if len(rows):
                cause = "nested too deeply" if isinstance(error, RecursionError) else error
                raise InputError(
                    f"{source.format_location(int(rows[0]))}: invalid JSON in column "
                    f"{format_value(name)}: {format_value(cause)}."
                ) from None
            parsed.append(None)
    return parsed


def to_cell_text(value: object) -> str | None:
    """Format a JSON value as the text of a CSV cell."""
    return (value.strip() or None) if isinstance(value, str) else format_json_value(value)


def to_cell_label(value: object) -> Label:
    """Return a list of scalars unchanged, and any other JSON value as the text of a CSV cell."""
    return to_cell_text(value) if isinstance(value, str) else parse_label(value)


def find_varying_columns(
    item: DictionaryColumn, columns: Mapping[str, DictionaryColumn]
) -> list[str]:
    """Return the columns that vary within an item, which are answers and not item data.

    Large inputs are sampled by the hash of the item id, so row order has no effect.
    """
    ids = item.to_series()
    rows = (ids.hash() % (len(ids) // _SAMPLE_ROW_COUNT + 1) == 0).arg_true().to_numpy()
    sample = pl.DataFrame(
        {name: column.gather_rows(rows).to_series() for name, column in columns.items()}
    )
    is_varying = sample.select((pl.all().n_unique().over(ids.gather(rows)) > 1).any())
    return [name for name in columns if is_varying[name].item()]


def build_frame(columns: Mapping[Role, DictionaryColumn]) -> pl.DataFrame:
    series: dict[Role, pl.Series] = {}
    for role, column in columns.items():
        if isinstance(role, str):
            series.update(decode_column(role, column).items())
        else:
            series[role] = column.to_typed_series()
    return assign_roles(pl.DataFrame(), series).with_row_index("row")


def build_question_frame(
    question: str, columns: Mapping[Role, DictionaryColumn], shape: str | None = None
) -> pl.DataFrame:
    """Return the rows of one question, without the blank rows that separate submissions.

    All rows are excluded if the labels are geometry, whose reason `shape` is detected by default.
    """
    is_blank = pl.all_horizontal(pl.col("item", "rater", "label").is_null())
    frame = build_frame(columns).filter(~is_blank).with_columns(target=pl.lit(question))
    if shape := shape or find_shape(cast_to_text(columns["label"].values)):
        return frame.with_columns(exclusion=pl.coalesce(pl.col("^exclusion$"), pl.lit(shape)))
    return frame
