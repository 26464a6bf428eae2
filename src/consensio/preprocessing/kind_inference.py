"""Infer the kind, targets and classes, and encode labels as class codes or numbers."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Codes
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.kinds import ALL_KINDS, CONTINUOUS_KINDS, ORDINAL_KINDS, Kind, Kinds
from consensio.core.messages import Count, Option
from consensio.core.options import Options
from consensio.data.classes import MAX_CLASS_COUNT, Classes
from consensio.data.codebook import Codebook, Scale
from consensio.data.column import DictionaryColumn
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import format_examples, get_row_weights
from consensio.preprocessing.ids import encode_ids
from consensio.preprocessing.multilabel import TAG_CLASSES, TagTable

# More distinct integers than a rating scale has may be either measurements or class ids.
MAX_INTEGER_CLASS_COUNT = 20
# Up to this many distinct words, labels that never repeat may just be a small input.
_FREE_TEXT_THRESHOLD = 200
# Up to this share of the labels, fractions may be typing errors on a scale of integers.
_RARE_FRACTION_SHARE = 0.1


class EncodedLabels(NamedTuple):
    """A cleaned table, with arrays of shape (rows,)."""

    table: LabelTable
    target: Codes
    value: NDArray[Any]  # class codes or numbers


def get_declared_kind(options: Options, supported_kinds: Kinds) -> Kind | None:
    """Return the kind that the options and the method's `supported_kinds` imply, if any."""
    if options.order is not None and options.kind == Kind.CONTINUOUS:
        raise InputError(
            Option("order"),
            " lists grades, which conflicts with ",
            Option("kind", "continuous"),
            ".",
        )
    if options.kind is not None:
        return Kind(options.kind)
    if options.order is not None:
        return Kind.ORDINAL
    return Kind.CONTINUOUS if supported_kinds == CONTINUOUS_KINDS else None


def build_codebook(
    table: LabelTable, options: Options, supported_kinds: Kinds
) -> tuple[Codebook, EncodedLabels, list[Diagnostic]]:
    """Return the codebook of a cleaned table, without items and raters, and its encoded labels."""
    target = encode_ids(table, "target") if "target" in table.columns else None
    kind, labels = _infer_kind(table, target, options, supported_kinds)
    if kind is Kind.CONTINUOUS:
        classes, value = None, encode_numbers(labels)
        is_inferred = get_declared_kind(options, supported_kinds) is None
        diagnostics = _describe_rare_fractions(table, value) if is_inferred else []
    else:
        deduplicated = table.assign_column("label", labels)
        classes, diagnostics = _build_classes(deduplicated, kind, options)
        value = encode_classes(deduplicated, classes)
    no_ids = pl.Series(dtype=pl.String)
    targets = None if target is None else target.values
    scale = Scale(kind, classes, np.arange(1 if targets is None else len(targets), dtype=np.uint32))
    codebook = Codebook(no_ids, no_ids, targets, (scale,))
    codes = np.zeros(len(table), np.uint32) if target is None else target.value_indices
    return codebook, EncodedLabels(table, codes, value), diagnostics


def encode_numbers(labels: DictionaryColumn) -> NDArray[Any]:
    """Return each row's label as a float."""
    return np.asarray(
        labels.expand_to_rows(labels.values.cast(pl.Float64)) + 0.0
    )  # -0.0 becomes 0.0.


def encode_classes(table: LabelTable, classes: Classes) -> NDArray[Any]:
    """Return each row's class code. A label outside `classes` raises an error."""
    codes = classes.encode_column(table["label"])
    if (is_unknown := codes < 0).any():
        hint = (" Select the questions with these grades by ", Option("question"), ".")
        raise InputError(
            f"{format_examples(table, is_unknown)}, outside ",
            Option("order"),
            f" {format_list(classes.values.to_list())}.",
            *(hint if "target" in table.columns else ()),
        )
    return codes.astype(np.uint32)


def _infer_kind(
    table: LabelTable, target: DictionaryColumn | None, options: Options, supported_kinds: Kinds
) -> tuple[Kind, DictionaryColumn]:
    """Return the kind and the labels, which have distinct values unless they are continuous."""
    kind, labels = get_declared_kind(options, supported_kinds), table["label"].drop_unused_values()
    is_numeric = labels.values.dtype.is_numeric()
    has_fractions = labels.values.dtype.is_float() and (labels.values % 1 != 0).any()
    if kind is None and table.class_order is not None:
        kind = Kind.ORDINAL
    if kind is Kind.CONTINUOUS or (kind is None and has_fractions and supported_kinds == ALL_KINDS):
        return Kind.CONTINUOUS, labels
    if labels.values.dtype.is_float() and not has_fractions:
        integers = labels.values.cast(pl.Int64, strict=False)
        labels = labels if integers.has_nulls() else labels.replace_values(integers)
    labels = labels.deduplicate_values()
    if kind is not None:
        return kind, labels
    n_values = len(labels.values)
    if is_numeric and n_values > MAX_INTEGER_CLASS_COUNT and target is not None:
        n_values = _count_values_per_target(labels, target)
    if is_numeric and n_values > MAX_INTEGER_CLASS_COUNT:
        if has_fractions:
            raise InputError(
                f"The labels are continuous ({n_values:,} distinct numbers with fractions), which ",
                "this method does not support. Set ",
                Option("method", "auto"),
                ", or ",
                Option("kind", "ordinal"),
                " if they are grades.",
            )
        if supported_kinds == ALL_KINDS:
            raise InputError(
                f"Cannot infer kind: the labels have {n_values:,} distinct integers (limit "
                f"{MAX_INTEGER_CLASS_COUNT}). Set ",
                Option("kind"),
                " to 'nominal', 'ordinal' or 'continuous'.",
            )
    return Kind.ORDINAL if supported_kinds == ORDINAL_KINDS and is_numeric else Kind.NOMINAL, labels


def _count_values_per_target(labels: DictionaryColumn, target: DictionaryColumn) -> int:
    """Return the maximum number of distinct labels of a target."""
    pairs = pl.DataFrame({"target": target.value_indices, "label": labels.value_indices}).unique()
    return int(np.bincount(pairs["target"].to_numpy()).max())


def _describe_rare_fractions(table: LabelTable, value: NDArray[Any]) -> list[Diagnostic]:
    """Return a diagnostic if a few fractions made a scale of integers continuous."""
    is_fraction, weights = value != np.floor(value), get_row_weights(table)
    count = int(is_fraction.sum() if weights is None else weights[is_fraction].sum())
    total = len(table) if weights is None else weights.sum()
    if not 0 < count <= max(_RARE_FRACTION_SHARE * total, 1):
        return []
    if pl.Series(value[~is_fraction]).n_unique() > MAX_INTEGER_CLASS_COUNT:
        return []
    return [
        Diagnostic(
            "inferred-continuous",
            "The numbers were taken as continuous because of ",
            Count(count, "label"),
            f" with a fraction. {format_examples(table, is_fraction)}. If they are grades, use ",
            Option("kind", "ordinal"),
            ".",
        )
    ]


def _build_classes(
    table: LabelTable, kind: Kind, options: Options
) -> tuple[Classes, list[Diagnostic]]:
    labels, weights = table["label"], get_row_weights(table)
    n_values, n_rows = len(labels.values), len(labels) if weights is None else int(weights.sum())
    is_inferred = options.kind is None and options.order is None
    is_mostly_unique = n_values > max(_FREE_TEXT_THRESHOLD, 0.9 * n_rows)
    if is_inferred and labels.values.dtype == pl.String and is_mostly_unique:
        raise InputError(
            f"The labels look like free text: {n_values:,} of {n_rows:,} are distinct, such as "
            f"{format_value(labels.values[0])}. Set ",
            Option("label"),
            " to the label column, or ",
            Option("kind", "nominal"),
            f" for up to {MAX_CLASS_COUNT:,} classes.",
        )
    if n_values > MAX_CLASS_COUNT:
        raise InputError(
            f"The labels have {n_values:,} distinct values (limit {MAX_CLASS_COUNT:,} classes). ",
            "If they are free text, set ",
            Option("label"),
            " to the label column; if they are ",
            "measurements, set ",
            Option("kind", "continuous"),
            ".",
        )
    classes, diagnostics = Classes.from_labels(labels, options.case, weights)
    if isinstance(table, TagTable):
        classes = classes.add_values(TAG_CLASSES)
    if options.order is not None:
        classes = classes.apply_order(options.order)
    elif kind is Kind.ORDINAL and table.class_order is not None:
        classes = classes.apply_order(table.class_order)
    elif kind is Kind.ORDINAL and not classes.has_natural_order and len(classes) > 1:
        raise InputError(
            f"The grades {format_list(classes.values.to_list())} are words. ",
            "List them from low to high in ",
            Option("order"),
            ".",
        )
    return classes, diagnostics
