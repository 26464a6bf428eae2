"""Detect labels that may denote a missing value: punctuation, and numeric failure codes."""

import numpy as np
import polars as pl

from consensio.core.arrays import Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.data.cells import MISSING_WORDS
from consensio.data.column import cast_to_text
from consensio.data.questions import list_questions
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import format_examples, get_row_weights

_PUNCTUATION = r"^[[\p{Pd}\p{Pc}\p{Po}\u2212 ]--[*!#]]+$"  # `*`, `!` and `#` serve as grades.
_LARGE_CODES = [
    sign * code
    for sign in (1.0, -1.0)
    for code in (98, 99, 777, 888, 998, 999, 7777, 8888, 9998, 9999, 99_999, 999_999)
]
_CODES = [*map(float, range(-9, 0)), -100.0, -1000.0, *_LARGE_CODES]
_MIN_CODE_RATIO = 4  # of a detached code to the largest magnitude on the scale
_MIN_SIGNED_SCALE_LABEL_COUNT = 25
_MIN_SCALE_LABEL_COUNT = 10  # to infer the bounds of a scale with fractions


def check_placeholders(table: LabelTable, options: Options) -> LabelTable:
    """Raise if a raw label may denote a missing value. If `missing` omits it, add a diagnostic."""
    label = table["label"].drop_unused_values()
    is_text = label.values.dtype == pl.String
    if options.order or options.missing == () or not (is_text or label.values.dtype.is_numeric()):
        return table
    table = table.assign_column("label", label)
    values = label.values.str.strip_chars() if is_text else label.values
    numbers = values.cast(pl.Float64, strict=False)
    is_suspect = np.zeros(len(table), bool)
    if is_text and numbers.null_count() > values.null_count():
        numbers = values.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        is_suspect |= _find_punctuation(table, values, numbers, options)
    if not options.tags and numbers.is_in(_CODES).any():
        is_suspect |= _find_failure_codes(table, numbers.fill_nan(None))
    if not is_suspect.any():
        return table
    text = cast_to_text(values)
    if options.missing:
        listed = [str(value).removesuffix(".0") for value in options.missing]
        is_listed = text.str.replace(r"[.,]0+$", "").is_in(listed).fill_null(False)
        if not (is_suspect := is_suspect & ~label.expand_to_rows(is_listed)).any():
            return table
        parts = f"{format_examples(table, is_suspect)}, used as labels because ", Option("missing")
        return table.add_diagnostic(Diagnostic("possible-placeholders", *parts, " omits them."))
    raise _create_placeholder_error(table, text, is_suspect)


def _create_placeholder_error(table: LabelTable, text: pl.Series, is_suspect: Mask) -> InputError:
    label = table["label"].replace_values(text)
    suspects = label.filter_rows(is_suspect).drop_unused_values().values.unique().sort()
    # An explicit `missing` replaces the default words, so the suggestion includes them.
    words = text.filter(text.str.to_lowercase().is_in(MISSING_WORDS)).unique().sort()
    scope: tuple[Part, ...] = ()
    if (label.expand_to_rows(text.is_in(suspects.implode()).fill_null(False)) > is_suspect).any():
        questions = list_questions(table.filter_rows(is_suspect))
        scope = " with ", Option("question", questions), " (other questions use it as a label)"
    return InputError(
        f"{format_examples(table, is_suspect)}, unlike the other labels. If that is a label, set ",
        Option("missing", ""),
        ". If it marks a missing or failed answer, set ",
        Option("missing", [*suspects, *words]),
        *scope,
        ".",
    )


def get_question_codes(table: LabelTable) -> pl.Series:
    """Return a code for each row that is equal for the rows of one question."""
    if "target" not in table.columns:
        return pl.zeros(len(table), pl.UInt32, eager=True)
    target = table["target"]
    return target.replace_values(target.values.rank("dense").fill_null(0)).to_series()


def _find_punctuation(
    table: LabelTable, text: pl.Series, numbers: pl.Series, options: Options
) -> Mask:
    """Return the rows with only punctuation, except in questions on a scale such as `+`, `-`."""
    is_punctuation = text.str.contains(_PUNCTUATION) & (text != (options.tags or ""))
    if not is_punctuation.any():
        return np.zeros(len(table), bool)
    flags = pl.DataFrame(
        {
            "punctuation": is_punctuation,
            "other": ~is_punctuation & (text != ""),
            # With `invalid="missing"`, cleaning drops punctuation among numbers.
            "exempt": text.str.contains(r"^\++$")
            | (numbers.is_not_null() & (options.invalid == "missing")),
        }
    )[table["label"].value_indices].with_columns(question=get_question_codes(table))
    is_applicable = (pl.col("other").any() & ~pl.col("exempt").any()).over("question")
    return (
        flags.select(is_applicable & pl.col("punctuation")).to_series().fill_null(False).to_numpy()
    )


def _find_failure_codes(table: LabelTable, numbers: pl.Series) -> Mask:
    """Return the rows with one of `_CODES` that is detached from the scale of its question."""
    weights, value, count = get_row_weights(table), pl.col("value"), pl.col("count")
    rows = pl.DataFrame(
        {
            "question": get_question_codes(table),
            "value": table["label"].replace_values(numbers).to_series(),
        }
    ).with_columns(count=1 if weights is None else pl.Series(weights), is_code=value.is_in(_CODES))
    scales = (
        rows.lazy()
        .filter(~pl.col("is_code"))
        .group_by("question")
        .agg(low=value.min(), high=value.max(), size=count.sum(), is_fine=(value % 0.5 != 0).any())
    )
    codes = rows.lazy().filter("is_code").group_by("question", "value").agg(count.sum())
    low, high, is_fine = pl.col("low"), pl.col("high"), pl.col("is_fine")
    is_small = value.abs() < 10
    is_distant = ~is_small & (value.abs() > _MIN_CODE_RATIO * pl.max_horizontal(-low, high))
    is_sole_negative = (
        (low >= 0) & (value < 0) & (~is_small | (is_small.sum().over("question") == 1))
    )
    is_symmetric = (value == -high) & ~is_fine  # such as -1, 0, 1
    # A single occurrence may be an outlier or a measurement just below zero.
    is_conventional = ((value == -1) & ((low >= 1) | (high <= 10))) | (~is_small & ~is_fine)
    suspects = codes.join(scales, "question").filter(
        is_distant | (is_sole_negative & ~is_symmetric),
        # In a tiny table, -2 may be the only negative grade that happens to occur.
        ~value.is_between(-3, -2) | (pl.col("size") >= _MIN_SIGNED_SCALE_LABEL_COUNT),
        (count > 1) | is_conventional | (value <= -99),
        (low < high) & (~is_fine | (pl.col("size") >= _MIN_SCALE_LABEL_COUNT)),
    )
    if (found := suspects.select("question", "value").collect()).is_empty():
        return np.zeros(len(table), bool)
    is_suspect = np.zeros(len(table), bool)
    is_suspect[rows.with_row_index().join(found, ["question", "value"], "semi")["index"]] = True
    return is_suspect
