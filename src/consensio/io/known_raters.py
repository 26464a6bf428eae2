"""Use a fitted model's raters to find the rater columns of a table too short for inference."""

import re
from dataclasses import replace

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.io.formats.dataframe import ArraySource
from consensio.io.inference import roles
from consensio.io.layouts.sheet import KnownColumns

_ID_NAME = re.compile(r"(.*[ _-])?id|", re.IGNORECASE)
_MAX_ROW_COUNT = 20  # With more rows, rater columns are inferred from their agreement.
_MAX_FILE_BYTES = 1_000_000  # A larger file is not read an extra time to count its rows.


def infer_rater_columns(codebook: Codebook, source: Source, options: Options) -> Options:
    """Return `options`, with `columns` set if `source` is a short wide table of known raters."""
    if options.columns or options.format not in (None, "wide") or isinstance(source, ArraySource):
        return options
    known = set(cast_to_text(codebook.raters).drop_nulls())
    raters = [name for name in source.header if name in known and name != options.item]
    if len(raters) < 2 or not roles.can_be_wide(source, options):
        return options
    if source.path and source.path.stat().st_size > _MAX_FILE_BYTES:
        return options
    if (n_rows := len(source.read([source.header.index(raters[0])])[0])) > _MAX_ROW_COUNT:
        return options
    assigned = KnownColumns.from_options(source, options)
    unknown = {
        source.header[index]: index
        for index in source.list_scalar_positions()
        if index not in assigned.positions and source.header[index] not in known
    }
    id_names = [name for name in unknown if _ID_NAME.fullmatch(name)]
    possible_raters = [
        name
        for name, index in unknown.items()
        if name not in id_names and _has_labels(source.read([index])[0], codebook)
    ]
    if not possible_raters:
        item = options.item if "item" in assigned.keys else next(filter(None, id_names), None)
        return replace(options, item=item, columns=raters)
    if n_rows == 1:
        raise InputError(
            f"Cannot infer from the single row of {source.name} whether "
            f"{format_list(possible_raters)}, unknown to the model, are raters. "
            "List the raters in ",
            Option("columns"),
            ".",
        )
    return options


def _has_labels(column: DictionaryColumn, codebook: Codebook) -> bool:
    column = column.filter_rows(~column.is_null()).drop_unused_values()
    if codebook.classes is None:
        text = cast_to_text(column.values).str.replace(",", ".")
        return bool(text.cast(pl.Float64, strict=False).is_not_null().any())
    return bool((codebook.classes.encode_column(column) >= 0).any())
