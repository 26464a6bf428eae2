"""Lookup of the id columns of tables that are joined to the labels: gold, truth and items."""

from collections.abc import Sequence
from dataclasses import replace

from consensio.core.options import Options, split_list
from consensio.data.column import DictionaryColumn
from consensio.data.keys import join_keys
from consensio.data.source import Source
from consensio.io.inference.roles import find_columns_by_name


def remove_layout_options(options: Options) -> Options:
    """Return `options` without those that describe only the layout of the labels."""
    return replace(
        options,
        rater=None if options.rater in ("@file", "@sheet") else options.rater,
        format=options.format if options.format in ("long", "wide", "slots") else None,
    )


def is_item_output(source: Source) -> bool:
    """Whether `source` is a written `Result.items`, whose ids are in "item" and "target"."""
    return {"item", "n_labels"} <= set(source.header)


def parse_key_names(source: Source, option_value: str | None) -> list[str]:
    """Return the column names in the value of the option `item` or `target`."""
    if option_value is None or option_value == "@row":
        return []
    return [option_value] if option_value in source.header else split_list(option_value)


def find_key_columns(source: Source, names: Sequence[str]) -> dict[str, int]:
    """Return the header position of each of `names` that matches exactly one column."""
    # Outputs append "_kept" to a key column that has the name of a result column.
    matches = {
        name: find_columns_by_name(source, f"{name}_kept") or find_columns_by_name(source, name)
        for name in names
    }
    return {name: positions[0] for name, positions in matches.items() if len(positions) == 1}


def join_key_columns(columns: Sequence[DictionaryColumn]) -> DictionaryColumn:
    """Return the ids of a key of one or more `columns`."""
    if len(columns) == 1:
        return columns[0]
    return DictionaryColumn.from_series(join_keys([column.to_series() for column in columns]))
