"""Parse each label as a missing value, a number or a word."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from consensio.core.arrays import Integers, Mask
from consensio.core.errors import InputError
from consensio.core.formatting import format_count, format_list, format_value
from consensio.core.kinds import Kind
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.classes import compute_class_key
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable
from consensio.preprocessing.rows import find_run_starts

# In a summary table, the column with the number of input rows that each row represents.
ROW_COUNT = "row_count"
_MAX_MAGNITUDE = 1e100  # so that sums of squares stay finite
_MAX_INVALID_RATIO = 3  # of words to numbers, up to which `invalid="missing"` drops the words
_NAN_SPELLINGS = ["nan", "NaN", "NAN"]
_AMBIGUOUS_WORDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null"]


def clean_labels(table: LabelTable, options: Options, kind: Kind | None) -> DictionaryColumn:
    """Return the labels as numbers if all are numeric, else as text. Missing ones become null."""
    table = table.assign_column("label", table["label"].drop_unused_values())
    values = table["label"].values
    if values.dtype.is_numeric():
        values = values.cast(pl.Float64) if values.dtype.is_decimal() else values
    elif values.dtype == pl.Boolean:
        values = values.cast(pl.Int8) if kind is Kind.CONTINUOUS else values
    else:
        values = _parse_text(table, options, kind)
    if values.dtype.is_numeric() and options.missing:
        keys = map(compute_class_key, options.missing)
        sentinels = [float(key) for key in keys if not isinstance(key, str)]
        values = _set_null(values, values.cast(pl.Float64).is_in(sentinels))
    if values.dtype.is_float() and (is_too_large := values.abs() > _MAX_MAGNITUDE).any():
        examples = format_examples(
            table, table["label"].expand_to_rows(is_too_large.fill_null(False))
        )
        raise InputError(f"{examples}: numbers must lie within ±{_MAX_MAGNITUDE:g}.")
    return table["label"].replace_values(values)


def get_row_weights(table: LabelTable) -> Integers | None:
    """Return the `ROW_COUNT` column of a summary table, or None for any other table."""
    return table[ROW_COUNT].to_series().to_numpy() if ROW_COUNT in table.columns else None


def count_rows(table: LabelTable, mask: Mask) -> int:
    """Return the number of input rows that `mask` selects."""
    weights = get_row_weights(table)
    return int(mask.sum() if weights is None else weights[mask].sum())


def format_examples(table: LabelTable, mask: Mask) -> str:
    """Format the labels and locations of the first few rows in `mask`."""
    rows = np.flatnonzero(mask)
    # Tag expansion repeats an input row.
    is_new = find_run_starts(table.source_rows[rows]) | find_run_starts(
        table["label"].value_indices[rows]
    )
    examples = [
        f"{format_value(table['label'][row])} ({table.format_location(row)})"
        for row in rows[is_new][:3]
    ]
    n_other = count_rows(table, mask) - len(examples)
    suffix = f" and {format_count(n_other, 'more row')}" if n_other else ""
    return f"Found {', '.join(examples)}{suffix}"


def create_mixed_kinds_error(questions: Mapping[str, pl.Series], common_kind: str) -> InputError:
    """`questions` maps a description of the labels to the questions that have such labels."""
    kinds = "; ".join(
        f"{kind} for {format_list(names.to_list())}" for kind, names in questions.items()
    )
    example = str(next(iter(questions.values()))[0])
    return InputError(
        f"The questions differ in kind: {kinds}. Select questions of one kind, as in ",
        Option("question", example),
        ", or set ",
        Option("kind", common_kind),
        " for all.",
    )


def _validate_question_types(table: LabelTable, is_word: Mask, is_number: Mask) -> None:
    """Raise if some questions have mostly words and others mostly numbers."""
    is_counted = (is_word | is_number) & ~table["target"].is_null()
    target = table["target"].filter_rows(is_counted).deduplicate_values()
    votes, weights = np.where(is_word[is_counted], 1, -1), get_row_weights(table)
    votes = votes if weights is None else votes * weights[is_counted]
    has_words = np.bincount(target.value_indices, votes) >= 0
    if has_words.any() and not has_words.all():
        words, numbers = target.values.filter(has_words), target.values.filter(~has_words)
        raise create_mixed_kinds_error({"words": words, "numbers": numbers}, "nominal")


def _parse_text(table: LabelTable, options: Options, kind: Kind | None) -> pl.Series:
    column = table["label"]
    text = cast_to_text(column.values).str.strip_chars()
    text = _set_null(text, text.is_in(["", *_NAN_SPELLINGS]))
    if options.missing:
        text = _set_null(text, _match_words(text, options.missing))
    numbers = _parse_numbers(text, table, options).fill_nan(None)
    is_word = numbers.is_null() & text.is_not_null()
    if options.missing is None and is_word.any():
        is_word &= ~_match_words(text, MISSING_WORDS) | _match_words(text, options.order or ())
    if not is_word.any() and numbers.is_not_null().any():
        return _choose_numeric_type(_set_null(text, numbers.is_null()), numbers, kind)

    word_rows, number_rows = (
        column.expand_to_rows(is_word),
        column.expand_to_rows(numbers.is_not_null()),
    )
    is_nominal = options.kind == Kind.NOMINAL
    if "target" in table.columns and number_rows.any() and not (options.order or is_nominal):
        _validate_question_types(table, word_rows, number_rows)
    # Known answers have no raters, and are never dropped as invalid.
    has_ratings = "rater" in table.columns or ROW_COUNT in table.columns
    drops_words = has_ratings and options.invalid == "missing"
    max_word_ratio = (
        _MAX_INVALID_RATIO if drops_words and numbers.drop_nulls().n_unique() > 1 else 1
    )
    is_mostly_numeric = max_word_ratio * count_rows(table, number_rows) > count_rows(
        table, word_rows
    )
    # With several questions, nominal words may be the classes of another question.
    is_nominal &= not drops_words or "target" in table.columns
    requires_numbers = kind is Kind.CONTINUOUS or (is_mostly_numeric and not is_nominal)
    if is_word.any() and requires_numbers and options.order is None:
        if drops_words:
            return _choose_numeric_type(_set_null(text, numbers.is_null()), numbers, kind)
        invalid = (", or set ", Option("invalid", "missing"), " to skip all text")
        alternative = (", or set ", Option("kind", "nominal"), " if they are classes")
        raise InputError(
            f"{format_examples(table, word_rows)} where numbers are expected. Correct them, or ",
            "list them in ",
            Option("missing"),
            " if they are missing values",
            *(invalid if has_ratings else ()),
            *(() if kind is Kind.CONTINUOUS else alternative),
            ".",
        )
    is_ambiguous = text.is_in(_AMBIGUOUS_WORDS) & ~_match_words(text, options.order or ())
    is_ambiguous = is_ambiguous.fill_null(False)
    if options.missing is None and is_ambiguous.any():
        raise InputError(
            f"{format_examples(table, column.expand_to_rows(is_ambiguous))}, which may be a ",
            "class or a missing value. Set ",
            Option("missing", text.filter(is_ambiguous)[0]),
            " for a missing value, or ",
            Option("missing", ""),
            " for a class.",
        )
    return text.str.replace(r"^(-?\d+)\.0+$", "$1") if number_rows.any() else text


def _parse_numbers(text: pl.Series, table: LabelTable, options: Options) -> pl.Series:
    """Parse all of `text` with one decimal mark. Values that are not numbers become null."""
    if options.decimal is not None:
        return parse_decimals(text, options.decimal)
    with_point = parse_decimals(text, "point")
    is_mark_unknown = any(source.default_decimal is None for source in table.sources)
    if not is_mark_unknown and not text.str.contains(",", literal=True).any():
        return with_point
    with_comma = parse_decimals(text, "comma")
    differs = with_point.ne_missing(with_comma)
    if with_point.null_count() < with_comma.null_count() or not differs.any():
        return with_point
    # In a comma-separated file, "1,2" is as likely a list of two choices as a number.
    is_comma_plausible = is_mark_unknown or options.kind == Kind.CONTINUOUS
    if with_comma.null_count() < with_point.null_count() and is_comma_plausible:
        return with_comma
    if options.kind == Kind.NOMINAL:
        return text.cast(pl.Float64, strict=False)
    row = int(table["label"].expand_to_rows(differs).argmax())
    raise InputError(
        f"The decimal mark of the label {format_value(table['label'][row])} "
        f"({table.format_location(row)}) is ambiguous. Set ",
        Option("decimal", "point"),
        " or ",
        Option("decimal", "comma"),
        ", or ",
        Option("kind", "nominal"),
        " if the labels are not numbers, or ",
        Option("tags", ","),
        " if they are multiple choices.",
    )


def _choose_numeric_type(text: pl.Series, numbers: pl.Series, kind: Kind | None) -> pl.Series:
    if kind is Kind.CONTINUOUS:
        return numbers
    if kind is Kind.NOMINAL and text.str.contains(r"^\d+\.\d*[1-9]0+$").any():
        return text  # The code 2.10 may differ from 2.1.
    integers = text.cast(pl.Int64, strict=False)  # Floats would round long class ids.
    if integers.null_count() > text.null_count():
        return numbers
    return text if text.str.contains(r"^0\d").any() else integers  # 007 is a code, not a number.


def _match_words(text: pl.Series, words: Sequence[object]) -> pl.Series:
    return text.str.to_lowercase().is_in([str(word).lower() for word in words]).fill_null(False)


def _set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    return values.set(mask.fill_null(False), None) if mask.any() else values
