"""Format values as short plain text. HTML escaping is left to the templates."""

import math
import re

import polars as pl

from consensio.core.escaping import escape_control_characters
from consensio.report.pseudonyms import get_active_pseudonyms

MAX_NAME_LENGTH = 60
_MAX_ID_LENGTH = 1_000
# Control characters, lone surrogates and bidirectional overrides.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def truncate_text(value: object, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `value` on one line. Names keep both ends, as URLs and paths differ at the end.

    If pseudonyms are active, they replace rater ids first, so that no part of an id remains.
    """
    if isinstance(value, pl.Series):
        value = value.head(max_length).to_list()
    text = "" if value is None else str(value)
    if pseudonyms := get_active_pseudonyms():
        if len(text) > 2 * (end_length := max_length + _MAX_ID_LENGTH):
            text = f"{text[:end_length]}…{text[-end_length:]}"
        text = pseudonyms.replace_ids(text)
    if len(text) > max_length:
        tail_length = max_length // 2 if max_length <= MAX_NAME_LENGTH else 0
        text = f"{text[: max_length - tail_length - 1]}…{text[len(text) - tail_length :]}"
    text = re.sub(r"[\t\r\n]+", " ", text)
    return _UNSAFE_CHARACTER.sub(lambda match: escape_control_characters(match[0]), text)


def format_percent(fraction: float | None) -> str:
    """Round to a whole percentage, but never to 0% or 100%."""
    if fraction is None or math.isnan(fraction):
        return ""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_number(value: float | None, error: float = 0.0) -> str:
    """Round to two significant digits of `error` if it is positive, else to three of `value`."""
    if value is None or math.isnan(value):
        return ""
    magnitude, digit_count = (error, 2) if 0 < error < math.inf else (abs(value), 3)
    if magnitude < 1e-8 or abs(value) > 1e15:
        return f"{value:.6g}"
    return f"{value:z,.{max(digit_count - 1 - math.floor(math.log10(magnitude)), 0)}f}"


def format_score(value: float | None) -> str:
    return "" if value is None else f"{value:z.2f}"


def to_percentage(fraction: float | None) -> int:
    """Return 0 to 100, for a CSS class name: the content security policy forbids inline styles."""
    if fraction is None or math.isnan(fraction):
        return 0
    return round(100 * min(max(fraction, 0), 1))
