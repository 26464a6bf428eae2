"""Conventions for cell values, shared by the readers and by preprocessing."""

import polars as pl

MAX_CELL_BYTES = 1_000_000
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "null")
_GROUP_SEPARATORS = {"point": "[,' \u00a0\u202f\u2019]", "comma": "[.' \u00a0\u202f\u2019]"}
_DECIMAL_MARKS = {"point": ".", "comma": ","}


def parse_decimals(text: pl.Series, decimal: str) -> pl.Series:
    """Parse `text` with "point" or "comma" as the `decimal` mark. Non-numbers become null."""
    if decimal == "point":
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
    separator, mark = _GROUP_SEPARATORS[decimal], _DECIMAL_MARKS[decimal]
    text = text.str.replace("\u2212", "-", literal=True)
    is_grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$")
    text = text.str.replace_all(separator, "").zip_with(is_grouped.fill_null(False), text)
    if decimal == "comma":
        text = text.str.replace_many([".", ","], ["?", "."])
    return text.cast(pl.Float64, strict=False)
