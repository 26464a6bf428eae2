"""Labels off the scale: those outside `order`, and text among numbers."""

import polars as pl

from consensio.core.arrays import Mask
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.kinds import Kind
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.data.cells import MISSING_WORDS, parse_decimals
from consensio.data.classes import compute_class_key
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import clean_labels, count_rows, format_examples


def clean_to_scale(table: LabelTable, options: Options, kind: Kind | None) -> LabelTable:
    """Clean the labels. Those off the scale raise an error, or become null, by `invalid`."""
    if options.invalid != "missing":
        table = table.assign_column("label", clean_labels(table, options, kind))
        # A nominal model also sets `order`, and validates its classes itself.
        if options.order and (kind is not Kind.NOMINAL or options.kind):
            _validate_order(table, options)
        return table
    raw = label = table["label"].drop_unused_values()
    if options.order:
        is_outside = _find_outside_order(raw.values, options)
        label = raw.replace_values(pl.select(pl.when(~is_outside).then(raw.values)).to_series())
    label = clean_labels(table.assign_column("label", label), options, kind)
    table = table.assign_column("label", label)
    if (is_invalid := label.is_null()).any():
        dropped = raw.filter_rows(is_invalid).drop_unused_values()
        is_invalid[is_invalid.copy()] = ~_find_declared_missing(dropped, options)
    if not is_invalid.any():
        return table
    examples = raw.filter_rows(is_invalid).deduplicate_values().values.to_list()
    count = Count(count_rows(table, is_invalid), "label")
    suffix = f" off the scale as missing: {format_list(examples, 3)}."
    return table.add_diagnostic(Diagnostic("invalid-labels", "Treated ", count, suffix))


def _find_declared_missing(label: DictionaryColumn, options: Options) -> Mask:
    """Return the rows that are missing regardless of `invalid`."""
    words = MISSING_WORDS if options.missing is None else options.missing
    keys = {*map(compute_class_key, ["", "nan", *words])}
    is_missing = [
        compute_class_key(text) in keys for text in cast_to_text(label.values).fill_null("")
    ]
    return label.expand_to_rows(pl.Series(is_missing, dtype=pl.Boolean))


def _find_outside_order(values: pl.Series, options: Options) -> pl.Series:
    """Return whether each of `values` is neither null nor in `options.order`."""
    keep_case = options.case == "keep"
    keys = {compute_class_key(entry, keep_case=keep_case) for entry in options.order or ()}
    distinct = values.drop_nulls().unique()
    numbers = parse_decimals(cast_to_text(distinct).str.strip_chars(), options.decimal or "comma")
    is_outside = [
        compute_class_key(value, keep_case=keep_case) not in keys
        and not ("," in str(value) and number in keys)
        for value, number in zip(distinct, numbers, strict=True)
    ]
    outside = distinct.filter(pl.Series(is_outside, dtype=pl.Boolean))
    return values.is_in(outside.implode()).fill_null(False)


def _validate_order(table: LabelTable, options: Options) -> None:
    if (is_outside := _find_outside_order(table["label"].values, options)).any():
        hint = (" Select the questions with these grades by ", Option("question"), ".")
        raise InputError(
            f"{format_examples(table, table['label'].expand_to_rows(is_outside))}, outside ",
            Option("order"),
            f" {format_list(list(options.order or ()))}. If they are failed answers, set ",
            Option("invalid", "missing"),
            ".",
            *(hint if "target" in table.columns else ()),
        )
