"""Parse the time column, to order the repeats of a rater."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from consensio.core.arrays import Integers
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn


class _DateOrder(NamedTuple):
    pattern: str  # selects the dates that may have this order
    formats: tuple[str, ...]  # %y precedes %Y, which would parse 24 as the year 24


_DAY_FIRST = _DateOrder(r".*\D(\d\d|\d{4})$", ("%d/%m/%y", "%d/%m/%Y"))
_MONTH_FIRST = _DateOrder(r"^\d+[/-]\d+[/-](\d\d|\d{4})$", ("%m/%d/%y", "%m/%d/%Y"))
_YEAR_FIRST = _DateOrder(r"^\d\d\D.*", ("%y/%m/%d",))
_CLOCK_FORMATS = (" %T%.f%#z", " %R%#z", " %T%.f", " %R", " %I:%M:%S %p", " %I:%M %p", "")
# A date that does not begin with a four-digit year may have its fields in any order.
_AMBIGUOUS_DATE = r"^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}"
_HINT = "such as 2025-01-31 14:05."


def list_ambiguous_dates(column: DictionaryColumn) -> list[str]:
    """Return the distinct dates from which the order of day, month and year is inferred."""
    if column.values.dtype != pl.String:
        return []
    return (
        column.drop_unused_values()
        .values.str.extract(_AMBIGUOUS_DATE, 0)
        .drop_nulls()
        .unique()
        .to_list()
    )


def rank_times(
    column: DictionaryColumn, vote: Integers, ambiguous_dates: Sequence[str]
) -> Integers:
    """Return the dense rank, from 1, of each row's time among the rows of the same `vote`.

    `ambiguous_dates` is the result of `list_ambiguous_dates` for the entire input.
    """
    times = column.to_series()
    if times.has_nulls():
        raise InputError(
            Option("repeats"),
            " 'first' and 'last' require a time for every repeat, but ",
            f"{times.null_count():,} have none. Set ",
            Option("time"),
            " to another column.",
        )
    ranks, *alternatives = (
        pl.DataFrame({"time": parsed, "vote": vote})
        .select(pl.col("time").rank("dense").over("vote").cast(pl.Int64))
        .to_series()
        .to_numpy()
        for parsed in (
            _parse_times(times, ambiguous_dates) if times.dtype == pl.String else [times]
        )
    )
    for alternative in alternatives:
        if (differs := ranks != alternative).any():
            raise InputError(
                f"The time {format_value(times[int(differs.argmax())])} may have its year, its day "
                "or its month first, which changes the order of the repeats. The ",
                Option("time"),
                f" column must hold unambiguous times {_HINT}",
            )
    return ranks


def _parse_times(text: pl.Series, ambiguous_dates: Sequence[str]) -> list[pl.Series]:
    """Return `text` as numbers, once for each plausible date order."""
    for dtype in pl.Int64, pl.Float64:
        if not (numbers := text.cast(dtype, strict=False)).has_nulls():
            return [numbers]
    normalized = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"\s*(Z|UTC)$", "+00:00")
    orders = _infer_date_orders(pl.Series(ambiguous_dates, dtype=pl.String).unique())
    candidates = [_parse_timestamps(normalized, order) for order in orders]
    if complete := [times for times in candidates if not times.has_nulls()]:
        return complete
    example = text.filter(min(candidates, key=pl.Series.null_count).is_null())[0]
    raise InputError(
        f"Cannot parse the time {format_value(example)}. The ",
        Option("time"),
        f" column must hold numbers, or times {_HINT}",
    )


def _infer_date_orders(dates: pl.Series) -> list[_DateOrder]:
    """Return the orders that parse the most `dates`."""
    if dates.is_empty():
        return [_DAY_FIRST]
    parsed = {
        order: _parse_dates(dates, order) for order in (_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST)
    }
    max_count = max(days.count() for days in parsed.values())
    spans = {
        order: days.to_physical().to_frame().select(pl.first().max() - pl.first().min()).item() or 0
        for order, days in parsed.items()
        if days.count() == max_count
    }
    # Most dates like 31/12/24 also parse year first, but that rare order spreads them over decades.
    return [order for order in spans if order != _YEAR_FIRST or spans[order] == min(spans.values())]


def _parse_dates(dates: pl.Series, order: _DateOrder) -> pl.Series:
    dates = dates.str.extract(order.pattern, 0).str.replace_all(r"\D", "/")
    return _parse_formats(dates, order.formats).cast(pl.Datetime("us")).dt.date()


def _parse_timestamps(text: pl.Series, order: _DateOrder) -> pl.Series:
    """Return microseconds since the epoch, or null. A time without a zone is in UTC."""
    dates = _parse_dates(text.str.extract(_AMBIGUOUS_DATE, 0), order)
    text = (dates.cast(pl.String) + text.str.replace(_AMBIGUOUS_DATE, "")).fill_null(text)
    text = text.str.extract(r"^\d{4}\D.*", 0).str.replace(r"^(\d+)[/.](\d+)[/.]", "$1-$2-")
    return _parse_formats(text, (f"%Y-%m-%d{clock}" for clock in _CLOCK_FORMATS))


def _parse_formats(text: pl.Series, formats: Iterable[str]) -> pl.Series:
    """Parse each value with the first of `formats` that matches, as microseconds."""
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for time_format in formats:
        if times.null_count() > text.null_count():
            times = times.fill_null(text.str.to_datetime(time_format, strict=False).dt.epoch("us"))
    return times
