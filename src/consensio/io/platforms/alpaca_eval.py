"""AlpacaEval: one record per preference between a baseline's output (1) and a system's (2)."""

from typing import Any

import polars as pl

from consensio.core.errors import InputError
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import JsonSource, format_json_value
from consensio.io.platforms.export import Export, ExportTable
from consensio.io.platforms.fields import (
    FieldResolver,
    RecordStruct,
    build_row_frame,
    require_records,
)
from consensio.io.platforms.judgments import (
    FAILED,
    build_judgment_table,
    build_skipped_table,
    format_name,
)
from consensio.io.platforms.lookup import has_keys

_TITLE = "AlpacaEval"
_REQUIRED_KEYS = ("instruction", "annotator", "preference")
_KEYS = {"instruction": "instruction", "system": "generator_2", "baseline": "generator_1"}
_TIE = 1.5


class Annotation(RecordStruct):
    instruction: str
    annotator: Any = None
    preference: float | None = None
    input: str | None = None
    generator_1: str | None = None
    generator_2: str | None = None
    output_1: Any = None
    output_2: Any = None


def _is_match(source: Source) -> bool:
    has_annotations = has_keys(source, *_REQUIRED_KEYS, "output_1", "output_2")
    return isinstance(source, JsonSource) and (has_annotations or _is_output_file(source))


def _is_output_file(source: Source) -> bool:
    """AlpacaEval writes these files, which have no judgments, beside the annotations."""
    has_output_name = source.name.removesuffix(".gz").endswith("_outputs.json")
    has_outputs = has_keys(source, "instruction", "output", "generator")
    return has_output_name and has_outputs and not has_keys(source, "preference")


def _read_export(source: Source, options: Options) -> ExportTable:
    if _is_output_file(source):
        return build_skipped_table(source, options, _KEYS, "model outputs, not annotations")
    cells: list[Any] = []
    records = require_records(source, _TITLE, *_REQUIRED_KEYS)
    for row, record in enumerate(records.decode_records(Annotation)):
        # Early versions write 0 for a tie, and -1 for a failure.
        preference = _TIE if record.preference == 0 else record.preference
        is_failed = preference is None or preference < 0
        if preference is not None and not is_failed and not 1 <= round(preference, 6) <= 2:
            raise InputError(
                f"{source.format_location(row)} has the preference {preference}. "
                f"{_TITLE} preferences are between 1 and 2."
            )
        cells += (
            f"{record.instruction}\n\n{record.input}" if record.input else record.instruction,
            record.generator_2 or format_name(record.output_2),
            record.generator_1 or format_name(record.output_1),
            record.annotator,
        )
        cells += (None, FAILED) if is_failed else (format_json_value(preference), None)
    answers = build_row_frame(cells, *_KEYS, "rater", "label", "exclusion")
    answers = answers.with_row_index("row").with_columns(target=pl.lit("preference"))
    return build_judgment_table(answers, FieldResolver(source), options, _KEYS)


EXPORT = Export("alpaca-eval", _TITLE, _is_match, _read_export)
