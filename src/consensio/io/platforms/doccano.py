"""doccano: one JSON file per annotator, which lists every example, annotated or not."""

from typing import Any

import polars as pl

from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import is_label
from consensio.io.inference.roles import STANDARD_NAMES, find_columns_by_aliases
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.fields import (
    FieldResolver,
    build_row_frame,
    encode_choices,
    require_records,
)
from consensio.io.platforms.judgments import has_list_field
from consensio.io.platforms.lookup import has_keys
from consensio.io.platforms.shapes import SPANS

_TITLE = "doccano"
# Projects with both classes and spans write "cats" and "entities" instead of "label".
_LABEL_KEYS = ("label", "cats", "entities")


def _is_match(source: Source) -> bool:
    # Versions before the "Comments" field name the text "data".
    has_signature = has_list_field(source, "Comments") or {*source.header} == {
        "id",
        "data",
        "label",
    }
    return (
        has_signature
        and has_keys(source, "id")
        and any(has_list_field(source, key) for key in _LABEL_KEYS)
        and not find_columns_by_aliases(source, STANDARD_NAMES["rater"])
    )


def _read_export(source: Source, options: Options) -> ExportTable:
    keys = [key for key in _LABEL_KEYS if key in source.header] or ["label"]
    records = require_records(source, _TITLE, "id", *keys)
    cells: list[Any] = []
    for key, values in zip(keys, records.read_values(keys), strict=True):
        for row, value in enumerate(values):
            if value is None or value == []:
                cells += row, key, None, "unannotated"
            elif is_label(value):
                cells += row, key, encode_choices(value if type(value) is list else [value]), None
            else:
                cells += row, key, None, SPANS
    answers = build_row_frame(cells, "row", "target", "label", "exclusion")
    answers = answers.with_columns(rater=pl.lit(source.name))
    return ExportTable(FieldResolver(source).apply_options(answers, options, item="id"))


EXPORT = Export("doccano", _TITLE, _is_match, _read_export, is_file_per_rater=True)
