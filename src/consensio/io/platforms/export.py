"""The interface that every platform reader implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.options import Options
from consensio.data.column import CHOICES_DTYPE, DictionaryColumn, format_json
from consensio.data.source import Source

CHOICE_COLUMNS = {"label": "choices", "gold": "gold_choices"}


class MetadataField(NamedTuple):
    """The role of the field `name` in `options.keep`, or in an item key of several fields."""

    name: str
    option: str = "keep"


Role = str | MetadataField


class ExportTable(NamedTuple):
    """A reader's output. `frame` has one row per answer to each question, with these columns.

    row: Zero-based index in the source, for error locations.
    item, target: The item id and the question name.
    rater: Null if anonymous.
    label: Always text. Null if unanswered.

    Optional columns:

    choices: The list of a multiple-choice answer, whose `label` is its JSON text. Null for a
        scalar. One such answer makes its question multiple-choice.
    exclusion: A one-word reason to drop the row, such as "rejected". Null to retain it.
    gold, gold_choices: The gold of the row's question, formatted like `label` and `choices`.
    is_gold: True if the row's label is itself the gold, and so is not a vote. Otherwise null.
    part: The part of the item that the answer is about, such as a span. Null for the whole item.
    record: The platform's id of the submission, stable across exports. A record excluded in one
        export is excluded in all, so a draft must have none.
    seconds: The duration of the submission, as a float.
    started: The start of the submission in Unix seconds, if a submission spans several `row`s.
    time: A datetime, ISO text or number. Present only if `options.needs_time`.
    item_metadata: A struct with a field for each name in `options.keep`.
    """

    frame: pl.DataFrame
    diagnostics: Sequence[Diagnostic] = ()
    key_names: Mapping[str, Sequence[str]] = {}  # if the reader has joined the key columns itself

    @property
    def item_metadata(self) -> dict[str, pl.Series]:
        """The kept columns by name, parallel to the rows of `frame`."""
        if "item_metadata" not in self.frame:
            return {}
        return self.frame["item_metadata"].struct.unnest().to_dict()


@dataclass(frozen=True)
class Export:
    """A platform's export format."""

    name: str  # the value of the `format` option
    title: str
    is_match: Callable[[Source], bool]
    read: Callable[[Source, Options], ExportTable]
    personal_columns: Sequence[str] = ()  # no option may copy these to an output
    has_blank_selections: bool = False  # a null label may mean that no checkbox is selected
    has_local_ids: bool = False  # rater ids and upload paths differ between installations
    is_file_per_rater: bool = False  # the file name is the only rater id


def decode_column(role: str, column: DictionaryColumn) -> dict[str, pl.Series]:
    """Return the columns of `ExportTable.frame` that represent `column`."""
    if role not in CHOICE_COLUMNS or column.lists is None:
        return {role: column.to_typed_series()}
    choices = column.replace_values(column.lists.cast(CHOICES_DTYPE))
    return {role: column.to_series(), CHOICE_COLUMNS[role]: choices.to_series()}


def assign_roles(answers: pl.DataFrame, columns: Mapping[Role, pl.Series]) -> pl.DataFrame:
    """Add `columns` to `answers`, collecting the kept fields in the struct `item_metadata`."""
    metadata = {role.name: values for role, values in columns.items() if not isinstance(role, str)}
    named = [values.alias(role) for role, values in columns.items() if isinstance(role, str)]
    if metadata:
        named.append(pl.DataFrame(metadata).to_struct("item_metadata"))
    return answers.with_columns(named) if answers.width else pl.DataFrame(named)


def get_option_name(role: Role) -> str:
    return role if isinstance(role, str) else role.option


def copy_to_gold(answers: pl.DataFrame, is_gold: pl.Expr) -> pl.DataFrame:
    """Return `answers` with the labels of the rows `is_gold` as their gold."""
    names = {"label": "gold", "choices": "gold_choices"}
    return answers.with_columns(
        *(pl.when(is_gold).then(name).alias(names[name]) for name in names if name in answers),
        is_gold=pl.when(is_gold).then(True),
    )


def convert_to_choices(answers: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Replace the scalar labels in the rows that satisfy `condition` by lists of one choice."""
    is_converted = condition & pl.col("choices").is_null() & pl.col("label").is_not_null()
    lists = answers.select(pl.when(is_converted).then(pl.concat_list("label"))).to_series()
    return answers.with_columns(
        label=pl.coalesce(format_json(lists), "label"), choices=pl.coalesce(lists, "choices")
    )


def clear_labels(answers: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Return `answers` with null labels in the rows that satisfy `condition`."""
    names = [name for name in ("label", "choices") if name in answers]
    return answers.with_columns(pl.when(~condition).then(name) for name in names)


def clear_empty_single_choices(answers: pl.DataFrame) -> pl.DataFrame:
    """Replace empty lists with null, except in questions that have a non-empty list."""
    if "choices" not in answers or not (answers["choices"].list.len() == 0).any():
        return answers
    size = pl.col("choices").list.len()
    return clear_labels(answers, size.eq_missing(0) & ~(size > 0).any().over("target"))
