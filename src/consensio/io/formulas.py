"""Escaping that prevents spreadsheets from evaluating CSV cells as formulas.

Such cells get a leading apostrophe. So do cells that already look escaped, which makes the
escape reversible.
"""

import polars as pl

_FORMULA = r"'*\s*[=+\-@\t\r]"
_NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_SIGNS_ONLY = r"^[-+]+$"


def is_formula(text: pl.Series) -> pl.Series:
    mask = text.str.contains(f"^{_FORMULA}")
    if mask.any():
        mask &= ~text.str.contains(f"{_NUMBER}|{_SIGNS_ONLY}")
    return mask.fill_null(False)


def escape_formulas(text: pl.Series) -> pl.Series:
    mask = is_formula(text)
    return ("'" + text).zip_with(mask, text).alias(text.name) if mask.any() else text


def unescape_formulas(text: pl.Series) -> pl.Series:
    has_apostrophe = text.str.starts_with("'").fill_null(False)
    if not has_apostrophe.any():
        return text
    stripped = text.str.slice(1)
    return stripped.zip_with(has_apostrophe & is_formula(stripped), text)
