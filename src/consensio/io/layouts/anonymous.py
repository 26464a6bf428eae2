"""Long tables without a rater column, whose rows are anonymous votes."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn
from consensio.data.table import LabelTable
from consensio.io.inference.name_hints import is_rater_id

_MAX_SAMPLE_ROW_COUNT = 200_000


def mark_anonymous(table: LabelTable, options: Options) -> LabelTable:
    """Return `table` without raters. Unless the format is slots, raise if it may have some."""
    if options.format != "slots":
        _check_no_rater_column(table)
    table = table.assign_column("rater", DictionaryColumn.from_constant(None, len(table)))
    message = "Found no rater column, so each row is an anonymous vote and no rater is modelled."
    return replace(table, layout="slots").add_diagnostic(Diagnostic("no-rater-column", message))


def _check_no_rater_column(table: LabelTable) -> None:
    """A rater column has values that recur between items, but rarely within one item."""
    [source] = table.sources
    table = table.gather_rows(np.arange(min(len(table), _MAX_SAMPLE_ROW_COUNT)))
    units = pl.DataFrame(
        {role: table[role].to_series() for role in ("item", "target") if role in table.columns}
    )
    n_units = units.n_unique()
    candidates = []
    for position in source.list_scalar_positions():
        if (name := source.header[position]) in table.names.values():
            continue
        with suppress(InputError):  # An unused column may be invalid.
            cells = source.read([position])[0].gather_rows(table.source_rows).to_series()
            n_distinguished = units.with_columns(cell=cells).n_unique() - n_units
            is_distinguishing = n_distinguished >= 0.9 * (len(table) - n_units) > 0
            if is_rater_id(name) or (is_distinguishing and cells.n_unique() < 0.9 * len(table)):
                candidates.append(name)
    if not candidates and n_units < len(table):
        return
    remedy: list[Part] = ["Set ", Option("rater")]
    if candidates:
        name = max(candidates, key=is_rater_id)
        remedy = [f"If {format_value(name)} identifies the raters, set ", Option("rater", name)]
    raise InputError(
        f"{source.name} has no rater column. Its columns are {format_list(source.header, 40)}. ",
        *remedy,
        ". If the rows are anonymous votes, set ",
        Option("format", "slots"),
        *((" and ", Option("label", table.names["label"])) if "label" in table.names else ()),
        ".",
    )
