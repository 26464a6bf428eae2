"""Expand multiple-choice answers into one binary target for each tag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from consensio.core.arrays import Integers
from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.kinds import Kind
from consensio.core.messages import Count
from consensio.core.options import Options
from consensio.data.codebook import Codebook
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.questions import list_questions, mask_questions
from consensio.data.table import LabelTable
from consensio.preprocessing.cleaning import ROW_COUNT, clean_labels
from consensio.preprocessing.ids import lookup_ids
from consensio.preprocessing.joined_tags import parse_list_literals
from consensio.preprocessing.rows import find_run_starts
from consensio.preprocessing.tag_units import sample_tag_units

TAG_CLASSES = ("no", "yes")
MAX_TAG_COUNT = 1_000  # for one question
_MISSING_CODE = len(TAG_CLASSES)


@dataclass(frozen=True, eq=False)
class TagTable(LabelTable):
    """A table in which the targets `tags` have both `TAG_CLASSES`, even if only one occurs."""

    tags: Sequence[str] = ()


def list_tag_classes(table: LabelTable, codebook: Codebook) -> Integers:
    """Return `target * n_classes + class` for both classes of each tag."""
    if not isinstance(table, TagTable) or codebook.targets is None or codebook.classes is None:
        return np.zeros(0, np.int64)
    targets = lookup_ids(DictionaryColumn(pl.Series(table.tags, dtype=pl.String)), codebook.targets)
    classes = [*map(codebook.classes.get_code, TAG_CLASSES)]
    return np.add.outer(targets[targets >= 0] * len(codebook.classes), classes).ravel()


def expand_tags(
    table: LabelTable, options: Options, known_tags: Sequence[str], is_dense: bool = False
) -> LabelTable:
    """Return a `TagTable`, or `table` itself if it has no multiple-choice answers.

    `known_tags` are a fitted model's targets, which get labels even if no rater chose them.
    Unless `is_dense`, a large table gets only a sample of the units that no rater ticked.
    """
    label = table["label"]
    is_list = label.is_list()
    if options.tags:
        text = cast_to_text(label.values).str.strip_chars().replace("", None)
        table = table.assign_column("label", label := replace(label, values=text))
        is_list |= label.expand_to_rows(
            text.str.contains(options.tags, literal=True).fill_null(False)
        )
        if not is_list.any():  # Otherwise, questions without the separator are single choice.
            is_list = ~label.is_null()
    if ROW_COUNT in table.columns and is_list.any():
        raise InputError("A cluster does not support multiple choice. Use one row for each tag.")
    if "target" not in table.columns:
        return _expand_table(table, options, known_tags, is_dense) if is_list.any() else table
    questions = list_questions(table.filter_rows(is_list)) if is_list.any() else []
    if known_tags:
        # If every rater made one choice, only the model shows that a question is multiple choice.
        unknown = sorted(set(list_questions(table)) - set(known_tags))
        prefixes = [q for q in unknown if any(tag.startswith(f"{q}:") for tag in known_tags)]
        is_single_question = table.has_implicit_target and len(list_questions(table)) == 1
        if is_single_question and unknown and not prefixes:  # Its tags have no prefix.
            choices = cast_to_text(label.drop_unused_values().values)
            if questions or choices.is_in(known_tags).any():
                return _expand_table(table, options, known_tags, is_dense)
        questions = sorted({*questions, *prefixes})
    if not questions:
        return table
    parts = [
        _expand_question(
            table.filter_rows(mask_questions(table, [name])),
            f"{name}:",
            options,
            known_tags,
            is_dense,
        )
        for name in questions
    ]
    tags = [tag for part in parts for tag in part["target"].values]
    if len(others := table.filter_rows(~mask_questions(table, questions))):
        parts.append(
            others.assign_column("label", _mask_missing(others, options, options.order or ()))
        )
    stacked = LabelTable.concat_tables([replace(part, diagnostics=()) for part in parts])
    origins = np.concatenate([part.source_rows for part in parts])
    table = replace(
        table,
        columns=stacked.columns,
        item_metadata=stacked.item_metadata,
        original_rows=origins,
        diagnostics=tuple(dict.fromkeys(entry for part in parts for entry in part.diagnostics)),
    )
    return TagTable(**vars(table), tags=tags)


def expand_known_answers(table: LabelTable, options: Options, codebook: Codebook) -> LabelTable:
    """Expand each multiple-choice gold or truth into a yes or no for the tags of `codebook`."""
    if codebook.classes is not None and codebook.classes.get_code(TAG_CLASSES[1]) >= 0:
        label = parse_list_literals(table["label"], options, expects_tags=True)
        table = table.assign_column("label", label)
    if codebook.targets is None or not (options.tags or table["label"].is_list().any()):
        return table
    targets = cast_to_text(codebook.targets).to_list()
    fold_case = str if options.case == "keep" else str.lower
    has_target = "target" in table.columns
    questions = cast_to_text(table["target"].to_series()) if has_target else [None] * len(table)
    label, target_set = table["label"], set(targets)
    choices = label.explode_choices(options.tags).rows_by_key("value")
    answers = zip(cast_to_text(label.to_series()), label.value_indices.tolist(), strict=True)
    expanded: list[tuple[int, str | None, str]] = []
    for row, (question, (text, value)) in enumerate(zip(questions, answers, strict=True)):
        if text is None:
            continue
        prefix = "" if question is None else f"{question}:"
        if question in target_set or not (tags := [t for t in targets if t.startswith(prefix)]):
            expanded.append((row, question, text))
            continue
        selected = {fold_case(prefix + choice) for (choice,) in choices.get(value, ())}
        expanded += [(row, tag, "yes" if fold_case(tag) in selected else "no") for tag in tags]
        if len(targets) > 1:  # A tag that no rater chose is later counted as ignored.
            expanded += [(row, tag, "yes") for tag in sorted(selected - {*map(fold_case, tags)})]
    schema = {"row": pl.Int64, "target": pl.String, "label": pl.String}
    rows, target, indicators = pl.DataFrame(expanded, schema, orient="row")
    table = table.gather_rows(rows.to_numpy()).assign_column(
        "target", DictionaryColumn.from_series(target)
    )
    return table.assign_column("label", DictionaryColumn.from_series(indicators))


def _expand_table(
    table: LabelTable, options: Options, known_tags: Sequence[str], is_dense: bool
) -> TagTable:
    table = _expand_question(table, "", options, known_tags, is_dense)
    return TagTable(**vars(table), tags=table["target"].values.to_list())


def _expand_question(
    table: LabelTable, prefix: str, options: Options, known_tags: Sequence[str], is_dense: bool
) -> LabelTable:
    """Expand the rows of one question into the targets `prefix + tag`."""
    known_tags = [tag.removeprefix(prefix) for tag in known_tags if tag.startswith(prefix)]
    columns = {
        role: table[role].drop_unused_values()
        for role in ("label", "gold")
        if role in table.columns
    }
    choices = {
        role: _clean_choices(table, column, options, known_tags) for role, column in columns.items()
    }
    observed = pl.concat(choices.values()).drop_nulls().group_by("key").agg(pl.col("tag").min())
    tags = pl.DataFrame({"tag": known_tags}, {"tag": pl.String}).select(_build_key(options), "tag")
    tags = pl.concat([tags, observed]).unique("key", keep="first").sort("key")
    if len(tags) > MAX_TAG_COUNT:
        question = prefix[:-1] and f" to {format_value(prefix[:-1])}"
        raise InputError(
            f"The multiple-choice answers{question} have {len(tags):,} distinct tags "
            f"(limit {MAX_TAG_COUNT:,})."
        )
    ticks = {role: _index_ticks(choices[role], tags["key"]) for role in columns}
    sample = None if is_dense else _sample_units(table, columns, ticks, len(tags))
    n_rows, n_tags = len(table), len(tags)
    rows, tag_codes = sample or (
        np.repeat(np.arange(n_rows), n_tags),
        np.tile(np.arange(n_tags, dtype=np.uint32), n_rows),
    )
    table = table.gather_rows(rows)
    for role, column in columns.items():
        default_codes = np.zeros(len(column.values), np.uint32)
        default_codes[column.values.is_null().to_numpy()] = _MISSING_CODE
        default_codes[choices[role]["value"]] = _MISSING_CODE  # Reset below if any choice is valid.
        default_codes[ticks[role]["value"]] = 0
        values = column.value_indices[rows]
        tick_keys = (ticks[role]["value"].cast(pl.Int64) * n_tags + ticks[role]["tag"]).to_numpy()
        codes = default_codes[values] + np.isin(values * np.int64(n_tags) + tag_codes, tick_keys)
        table = table.assign_column(role, DictionaryColumn(pl.Series([*TAG_CLASSES, None]), codes))
    target = DictionaryColumn(prefix + tags["tag"], tag_codes.astype(np.uint32))
    is_kept = ~table["label"].is_null() | find_run_starts(rows)  # Count a missing answer once.
    table = table.assign_column("target", target).filter_rows(is_kept)
    message = "Expanded multiple choice into a yes or no for each of "
    table = table.add_diagnostic(Diagnostic("tags-expanded", message, Count(n_tags, "tag"), "."))
    if sample is None:
        return table
    return table.add_diagnostic(
        Diagnostic(
            "unticked-tags-omitted",
            "Omitted ",
            Count(n_rows * n_tags - len(rows), "label"),
            " of tags that no rater chose for the item. A tag that is not listed for an item is "
            "'no'. Statistics cover the listed tags only.",
        )
    )


def _index_ticks(choices: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    """Return (value index, index in the sorted `keys`) for each valid choice."""
    valid = choices.drop_nulls()
    return valid.select("value", tag=keys.search_sorted(valid["key"]))


def _sample_units(
    table: LabelTable,
    columns: Mapping[str, DictionaryColumn],
    ticks: Mapping[str, pl.DataFrame],
    tag_count: int,
) -> tuple[Integers, Integers] | None:
    row_ticks = [
        pl.DataFrame({"value": column.value_indices})
        .with_row_index("row")
        .join(ticks[role], "value")
        for role, column in columns.items()
    ]
    return sample_tag_units(table["item"], pl.concat(row_ticks), tag_count)


def _clean_choices(
    table: LabelTable, column: DictionaryColumn, options: Options, known_tags: Sequence[str]
) -> pl.DataFrame:
    """Return (value index, tag, key) for each choice in `column`. Missing choices are null."""
    pairs = column.explode_choices(options.tags)
    if len(pairs):
        first_row = np.zeros(len(column.values), np.int64)
        first_row[column.value_indices[::-1]] = np.arange(len(column))[::-1]
        choices = table.select_columns().gather_rows(first_row[pairs["value"].to_numpy()])
        choices = choices.assign_column("label", DictionaryColumn.from_series(pairs["tag"]))
        pairs = pairs.with_columns(tag=_mask_missing(choices, options, known_tags).to_series())
    return pairs.with_columns(_build_key(options))


def _mask_missing(
    table: LabelTable, options: Options, classes: Sequence[object]
) -> DictionaryColumn:
    """Return the labels as unparsed text, with null for missing values that are not `classes`."""
    table = table.assign_column("label", label := table["label"].drop_unused_values())
    nominal_options = replace(options, kind=Kind.NOMINAL, order=classes or None)
    is_missing = clean_labels(table, nominal_options, Kind.NOMINAL).values.is_null()
    return label.replace_values(cast_to_text(label.values).set(is_missing, None))


def _build_key(options: Options) -> pl.Expr:
    tag = pl.col("tag")
    return (tag if options.case == "keep" else tag.str.to_lowercase()).alias("key")
