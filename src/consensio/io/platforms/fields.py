"""Field resolution and table construction for JSON exports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.source import Source
from consensio.io.formats.json import (
    JsonSource,
    Label,
    build_column,
    build_series,
    is_label,
    parse_label,
)
from consensio.io.platforms import lookup
from consensio.io.platforms.export import (
    Role,
    assign_roles,
    clear_empty_single_choices,
    decode_column,
    get_option_name,
)
from consensio.io.platforms.shapes import UNSUPPORTED as UNSUPPORTED


class RecordStruct(msgspec.Struct, gc=False):
    """Base class of decoded JSON objects. Undeclared fields are skipped."""


@dataclass(frozen=True)
class FieldResolver:
    """Resolves the field names in options against an export's nested objects."""

    source: Source
    item_keys: Sequence[str] = ()  # record keys whose objects describe the item
    submissions_key: str | None = None  # the record key that lists the submissions

    def apply_options(
        self, answers: pl.DataFrame, options: Options, *, item: str | None, time: str | None = None
    ) -> pl.DataFrame:
        """Add the requested fields to `answers`, and select the question `options.label`.

        `item` and `time` name the platform's default fields. `answers` needs a `row` column, and
        with `submissions_key` a `submission` column that indexes the submissions of all records.
        """
        defaults: dict[Role, str | None] = {
            "item": item,
            "time": time if options.needs_time else None,
        }
        requested = lookup.get_requested_names(options)
        columns = {
            role: self._read_field(answers, name, role, is_default=role not in requested)
            for role, name in (defaults | requested).items()
            if name is not None
        }
        answers = assign_roles(answers, columns)
        if options.label is not None:
            questions = answers["target"].drop_nulls().unique(maintain_order=True).to_list()
            if options.label not in questions:
                raise lookup.build_name_error(
                    self.source, "question", options.label, "label", questions
                )
            answers = answers.filter(pl.col("target").eq(options.label).fill_null(True))
        return clear_empty_single_choices(answers.drop("submission", "is_submitted", strict=False))

    def _read_field(
        self, answers: pl.DataFrame, name: str, role: Role, *, is_default: bool
    ) -> pl.Series:
        available = list(self.source.header)
        # The top-level `id` is the default, so an explicit `id` refers to a nested field.
        if not (is_default and name in available):
            for index, prefix, objects in self._iter_objects():
                key = name.removeprefix(prefix)
                values = [entry.get(key) for entry in objects]
                if any(value is not None for value in values):
                    if not all(map(is_label, values)):
                        raise InputError(
                            f"Field {format_value(name)} of {self.source.name} holds objects; ",
                            Option(get_option_name(role)),
                            " requires numbers or text.",
                        )
                    return build_column(values).to_typed_series().gather(answers[index])
                available += dict.fromkeys(key for entry in objects for key in entry)
        if name not in self.source.header:
            raise lookup.build_name_error(self.source, "field", name, role, available)
        [column] = self.source.read([self.source.header.index(name)])
        return column.to_typed_series().gather(answers["row"])

    def _iter_objects(self) -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
        """Yield (index column, field prefix, objects) for each level of nested objects."""
        if not isinstance(self.source, JsonSource):
            return
        for key in self.item_keys:
            [objects] = self.source.read_values([key])
            yield "row", f"{key}.", [entry if isinstance(entry, dict) else {} for entry in objects]
        if self.submissions_key is not None:
            [lists] = self.source.read_values([self.submissions_key])
            submissions = [entry for entries in lists for entry in entries or ()]
            yield "submission", f"{self.submissions_key}.", submissions


def require_records(source: Source, title: str, *keys: str) -> JsonSource:
    """Return `source` if it is JSON with all `keys`, or raise."""
    lookup.require_keys(source, title, *keys)
    if not isinstance(source, JsonSource):
        raise InputError(f"{source.name} is not JSON, which this {title} export format requires.")
    return source


def build_row_frame(cells: list[Any], *names: str) -> pl.DataFrame:
    """Build a frame from row-major `cells`. A flat list is much faster than one tuple per row."""
    columns: dict[str, pl.Series] = {}
    for index, name in enumerate(names):
        values = cells[index :: len(names)]
        if name == "label" and list in set(map(type, values)):
            columns |= decode_column(name, build_column(values))
        else:
            columns[name] = build_series(values)
    table = pl.DataFrame(columns)
    return table.with_columns(pl.col({"row", "submission"} & {*names}).cast(pl.UInt32))


def encode_choices(choices: list[Any]) -> Label:
    """Encode a list that may answer either a single-choice or a multiple-choice question."""
    return parse_label(choices[0] if len(choices) == 1 else choices)


def hash_record(*parts: str | pl.Series) -> pl.Expr:
    """Hash columns into a `record` id that is equal for numbers and their text."""
    texts = [(pl.col(part) if isinstance(part, str) else pl.lit(part)) for part in parts]
    fields = [text.cast(pl.String).alias(str(index)) for index, text in enumerate(texts)]
    return pl.struct(fields).hash().alias("record")
