"""Recognise multiple choices in text labels: list literals, and tags joined by a separator."""

import ast
import json
import warnings
from contextlib import suppress
from dataclasses import replace

import polars as pl

from consensio.core.errors import InputError
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.cells import parse_decimals
from consensio.data.column import CHOICES_DTYPE, DictionaryColumn
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import format_examples
from consensio.preprocessing.placeholders import get_question_codes

_SEPARATORS = ("|", ";", ",", "\n", "\t", "\u3001", "\uff0c", "\uff1b", "+", "&", "/")
_LIST_LITERAL = r"(?s)^\s*(\[.*\]|\{.*\}|\(.*,.*\))\s*$"


def parse_list_literals(
    label: DictionaryColumn, options: Options, *, expects_tags: bool
) -> DictionaryColumn:
    """Parse the labels that are JSON or Python lists. Lists of numbers require `options.tags`.

    Unless `expects_tags`, a single list that shares no tag with the other labels remains a class.
    """
    if label.values.dtype != pl.String or options.tags == "":
        return label
    if not (is_literal := label.values.str.contains(_LIST_LITERAL)).any():
        return label
    literals = label.values.filter(is_literal).unique()
    parsed = {text: _parse_list(text, allow_numbers=bool(options.tags)) for text in literals}
    choices = [tags for tags in parsed.values() if tags is not None]
    if not options.tags and not any(choices):
        return label
    if not (
        options.tags or expects_tags or len(choices) > 1 or label.values.is_in(choices[0]).any()
    ):
        return label
    lists = pl.Series([parsed.get(text) for text in label.values], dtype=CHOICES_DTYPE)
    lists = pl.select(pl.coalesce(label.get_lists().cast(CHOICES_DTYPE), lists)).to_series()
    return replace(label, lists=lists)


def _parse_list(text: str, *, allow_numbers: bool) -> list[str] | None:
    types = (str, int, float) if allow_numbers else (str,)
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            value = parse(text.strip())
            if isinstance(value, list | tuple | set) and all(isinstance(v, types) for v in value):
                return [*map(str, value)]
            return None
    is_unquoted = allow_numbers and text.strip().startswith("[")
    return text.strip()[1:-1].split(",") if is_unquoted else None


def check_joined_tags(table: LabelTable, options: Options) -> None:
    """Raise if the labels of a question are combinations of the same parts."""
    label = table["label"]
    if label.values.dtype != pl.String or options.tags is not None or options.order:
        return
    if options.kind == "continuous" or not label.values.str.contains_any([*_SEPARATORS]).any():
        return
    rows = pl.DataFrame({"question": get_question_codes(table), "value": label.value_indices})
    pairs = rows.filter(~label.is_list()).unique()
    text = label.values.gather(pairs["value"]).str.strip_chars("[] ").str.to_lowercase()
    pairs = pairs.with_columns(text=text)
    for separator in _SEPARATORS:
        joined = text.filter(text.str.contains(separator, literal=True))
        if joined.is_empty() or _is_numeric_notation(joined, separator):
            continue
        if len(found := _find_combinations(pairs, separator)):
            matches = rows.with_columns(
                is_found=pl.struct(pl.all()).is_in(found.to_struct().implode())
            )
            raise InputError(
                f"{format_examples(table, matches['is_found'].to_numpy())}, which may be several "
                "tags in one label. Set ",
                Option("tags", ""),
                " if each label is one class, or ",
                Option("tags", separator),
                " to split them.",
            )


def _is_numeric_notation(joined: pl.Series, separator: str) -> bool:
    """Return whether `separator` is part of numbers, fractions or dates in `joined`."""
    if separator == "/":
        return joined.str.contains(r"\d\s*/\s*\d|^#?n/a$").all()
    numbers = parse_decimals(joined, "point").fill_null(parse_decimals(joined, "comma"))
    return not numbers.has_nulls()


def _find_combinations(pairs: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Return the (question, value) of the labels in `pairs` whose parts vary independently.

    A part is independent if it is also a whole label, or occurs both first and later. Those of
    `yes, often` and `no, often` are not.
    """
    part, is_first = pl.col("part"), pl.col("is_first")
    is_independent = pl.col("is_independent")
    parts = (
        pairs.with_columns(part=pl.col("text").str.split(separator))
        .with_row_index("pair")
        .explode("part", empty_as_null=True)
        .with_columns(part.str.strip_chars())
        .filter(part != "")
        .unique(["pair", "part"], keep="first", maintain_order=True)
        .with_columns(
            is_first=pl.col("pair").is_first_distinct(), is_whole=pl.len().over("pair") == 1
        )
        .with_columns(
            is_independent=(pl.col("is_whole").any() | (is_first.any() & ~is_first.all())).over(
                "question", "part"
            )
        )
    )
    # A vertical bar is rare in a class name, so one independent part suffices.
    is_combination = is_independent.any() if separator == "|" else is_independent.all()
    return (
        parts.filter(~pl.col("is_whole"))
        .group_by("question", "value")
        .agg(is_combination=is_combination, share=is_independent.mean())
        .filter("is_combination", pl.col("share").mean().over("question") >= 1 / 3)
        .select("question", "value")
    )
