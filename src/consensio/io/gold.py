"""Read known answers (gold or truth), from a separate table or from a column of a wide table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import polars as pl

from consensio.core.errors import InputError
from consensio.core.formatting import format_list, format_value
from consensio.core.messages import Option
from consensio.core.options import Options
from consensio.data.cells import MISSING_WORDS
from consensio.data.column import CHOICES_DTYPE, DictionaryColumn, cast_to_text
from consensio.data.review import DECISION_COLUMN
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io import decisions, join_columns
from consensio.io.files import get_suffix
from consensio.io.inference import name_hints, roles
from consensio.io.inference.item_columns import assign_item_ids, find_id_columns
from consensio.io.inputs import Data, list_inputs, open_sources
from consensio.io.layouts.long import read_roles, unpivot_columns
from consensio.io.layouts.wide import is_declared_wide

_RESULT_COLUMNS = ("confidence", "tied", "std", "lower", "upper", "n_labels", "source")


def read_gold(
    data: Data | None,
    options: Options,
    targets: pl.Series | None,
    label_values: pl.Series | None = None,
) -> LabelTable | None:
    if data is None:
        return None
    return read_known_answers(data, options, targets, "the gold", label_values)


def read_known_answers(
    data: Data,
    options: Options,
    targets: pl.Series | None,
    name: str,
    label_values: pl.Series | None = None,
) -> LabelTable:
    """Return a table of item, [target] and label.

    `targets` and `label_values` are the distinct targets and labels of the raters.
    """
    names = [] if targets is None else cast_to_text(targets).to_list()
    options = join_columns.remove_layout_options(options)
    sources = [s for part in list_inputs(data) or [[]] for s in _open_answers(part, options, name)]
    tables = [_read_source(source, options, names, label_values) for source in sources]
    if any("target" in table.columns for table in tables):  # Lists of tags need no target.
        tables = [
            table
            if "target" in table.columns
            else table.assign_column("target", DictionaryColumn.from_constant(None, len(table)))
            for table in tables
        ]
    return LabelTable.concat_tables(tables)


def _open_answers(data: Data, options: Options, name: str) -> list[Source]:
    """In a workbook, the answers may be in the sheet of the labels or in a separate one."""
    if isinstance(data, str | Path) and get_suffix(Path(data)) == ".xlsx":
        for sheet in filter(None, (options.sheet, "gold", "truth")):
            with suppress(InputError):
                sources = open_sources(data, replace(options, sheet=sheet), name)
                if sheet != options.sheet or any(map(name_hints.has_gold_word, sources[0].header)):
                    return sources
    return open_sources(data, replace(options, sheet=None), name)


def _read_source(
    source: Source, options: Options, targets: Sequence[str], label_values: pl.Series | None
) -> LabelTable:
    if decisions.is_review_file(source):
        return _read_review_file(source, targets or options.question or ())
    if join_columns.is_item_output(source):
        options = replace(options, item=None, target=None, label=None)
    decision_columns = decisions.find_decision_columns(source, targets)
    columns: dict[str, int] = {}
    keys: dict[str, list[str]] = {}  # the entries of `columns` that form a key, by role
    for role in ("item", "target", "label") if len(targets) > 1 else ("item", "label"):
        if role != "label" and (parts := _find_key_parts(source, options, role)):
            columns |= parts
            keys[role] = [*parts]
        elif role == "label" and decision_columns:
            columns[role] = _get_only_column(source, role, decision_columns)
        elif candidates := [
            index
            for index in _find_candidates(source, options, role)
            if index not in columns.values()
        ]:
            columns[role] = _get_only_column(source, role, candidates)
    has_item, has_target = (role in columns or role in keys for role in ("item", "target"))
    questions = {} if has_target else _find_question_columns(source, targets, columns)
    if questions:
        columns.pop("label", None)
        columns |= {f"question:{name}": index for name, index in questions.items()}
    unused = [index for index in source.list_scalar_positions() if index not in columns.values()]
    if "label" not in columns and not questions:
        named = [index for index in unused if source.header[index]]
        has_no_id_column = has_item or (options.item == "@row" and len(named) == 1)
        columns["label"] = _get_only_column(
            source, "label", named if has_no_id_column else named[1:]
        )
        unused.remove(columns["label"])
    if has_item:
        table = read_roles(source, columns)
    else:
        table = _read_with_inferred_ids(source, options, columns, unused)
    for role in [f"question:{name}" for name in questions] or ["label"]:
        if len(targets) > 1 and not has_target:
            table = table.assign_column(role, _parse_tag_lists(table[role]))
    for role, names in keys.items():
        ids = join_columns.join_key_columns([table[name] for name in names])
        table = table.drop_columns(*names).assign_column(role, ids)
    if questions:
        answers = [table[f"question:{name}"] for name in questions]
        items = table.select_columns("item")
        return unpivot_columns(items, answers, "target", pl.Series([*questions]))
    has_choices = options.tags or table["label"].is_list().any()
    if len(targets) > 1 and not has_target and not has_choices:
        _raise_column_error(source, "target")
    if decision_columns:
        return decisions.select_decisions(source, table)
    _check_further_columns(source, options, table, unused, label_values)
    return table


def _read_review_file(source: Source, targets: Sequence[str]) -> LabelTable:
    names = {"item": "item", "target": "target", "label": DECISION_COLUMN}
    if "target" not in source.header:
        if len(targets) > 1:
            _raise_column_error(source, "target")
        del names["target"]
    table = read_roles(source, {role: source.header.index(name) for role, name in names.items()})
    table = decisions.select_decisions(source, table)
    if len(targets) == 1 and "target" in names:  # Matching ignores the target if there is only one.
        is_selected = cast_to_text(table["target"].to_series()).eq_missing(str(targets[0]))
        if is_selected.any() or "*" not in str(targets[0]):
            table = table.filter_rows(is_selected.to_numpy())
    return table


def _find_key_parts(source: Source, options: Options, role: str) -> dict[str, int]:
    """Return the positions of a key of several columns, unless `source` has its joined ids."""
    names = join_columns.parse_key_names(source, getattr(options, role))
    positions = join_columns.find_key_columns(source, names)
    if len(names) < 2 or not positions:
        return {}
    if len(positions) == len(names):
        return {f"{role}:{name}": position for name, position in positions.items()}
    if {*roles.find_columns_by_aliases(source, roles.STANDARD_NAMES[role])} - {*positions.values()}:
        return {}
    raise InputError(
        f"{source.name} needs all of the columns {format_list(names)} (",
        Option(role),
        f"), or the joined ids in a column {format_value(role)}. Its columns are "
        f"{format_list(source.header, 40)}.",
    )


def _find_question_columns(
    source: Source, targets: Sequence[str], columns: Mapping[str, int]
) -> dict[str, int]:
    """Return the positions of the columns named after `targets`, unless another has the answers."""
    ids = [index for role, index in columns.items() if role != "label"]
    positions = {name: index for index, name in enumerate(source.header) if index not in ids}
    names = [*targets, *(name.partition(":")[0] for name in targets)]  # Tags are question:tag.
    questions = {name: positions[name] for name in names if name in positions}
    return questions if "label" not in columns or columns["label"] in questions.values() else {}


def _parse_tag_lists(column: DictionaryColumn) -> DictionaryColumn:
    """Decode `column` if it has JSON arrays, as the wide table does in CSV and xlsx files."""
    if column.lists is None and column.values.dtype == pl.String:
        with suppress(pl.exceptions.PolarsError):
            if column.values.str.starts_with("[").all():
                return DictionaryColumn.from_lists(
                    column.to_series().str.json_decode(CHOICES_DTYPE)
                )
    return column


def _check_further_columns(
    source: Source,
    options: Options,
    table: LabelTable,
    unused: Sequence[int],
    label_values: pl.Series | None,
) -> None:
    """Raise if a column at the positions `unused` may have corrections of the label column."""
    label_name, is_output = table.names["label"], join_columns.is_item_output(source)
    ignored = [
        *(options.columns or ()),
        *(options.keep or ()),
        *(_RESULT_COLUMNS if is_output else ()),
    ]
    positions = [index for index in unused if source.header[index] not in ignored]
    if not positions or name_hints.has_gold_word(label_name):
        return
    classes = _normalize_values(table["label"].values)
    if label_values is not None:
        classes = pl.concat([classes, _normalize_values(label_values)])
    numbers = classes.cast(pl.Float64, strict=False)
    for index, column in zip(positions, source.read(positions), strict=True):
        values = _normalize_values(column.gather_rows(table.source_rows).to_series())
        if len(values) in (0, len(table)):
            continue
        is_label = values.is_in(classes.implode())
        if is_output and "std" in source.header and numbers.count():
            is_label |= values.cast(pl.Float64, strict=False).is_not_null()
        if 2 * is_label.sum() >= len(values):
            name = format_value(source.header[index])
            raise InputError(
                f"The known answers in {source.name} may be in {format_value(label_name)} or in "
                f"{name}, which has labels in {len(values):,} of {len(table):,} rows. Rename the "
                f"column that has them to 'gold' or 'decision'. Only its filled rows count."
            )


def _normalize_values(values: pl.Series) -> pl.Series:
    text = cast_to_text(values).str.strip_chars().str.to_lowercase().str.strip_suffix(".0")
    return text.filter((text != "") & ~text.is_in(MISSING_WORDS))


def _find_candidates(source: Source, options: Options, role: str) -> list[int]:
    """Return the columns that may have `role`, whose names can differ from those of the labels."""
    configured = roles.find_columns_by_name(source, getattr(options, role) or role)
    conventional = roles.find_columns_by_aliases(source, roles.STANDARD_NAMES[role])
    if role != "label":
        return configured or conventional
    partial = [index for index, name in enumerate(source.header) if name_hints.has_gold_word(name)]
    exact = [index for index in partial if name_hints.is_gold_name(source.header[index])]
    return (
        roles.find_columns_by_aliases(source, roles.GOLD_NAMES)
        or configured
        or conventional
        or exact
        or partial
    )


def _read_with_inferred_ids(
    source: Source, options: Options, columns: dict[str, int], unused: Sequence[int]
) -> LabelTable:
    """Infer item ids as for a wide table, so that its answers get the same ids as its labels."""
    table = read_roles(source, {str(index): index for index in unused} | columns)
    raters = [
        index
        for name in options.columns or ()
        for index in roles.find_columns_by_name(source, name)
    ]
    non_ids = [index for index in unused if not name_hints.is_id(source.header[index])]
    if options.item == "@row" and (not unused or len(non_ids) > 1):
        return assign_item_ids(source, table, []).select_columns("item", *columns)
    if len(non_ids) < 2:  # The table is not wide, so it must have exactly one id column.
        ids = [
            index
            for index in unused
            if index not in non_ids and not name_hints.is_row_number(source.header[index])
        ]
        return assign_item_ids(
            source, table, [_get_only_column(source, "item", ids or non_ids or unused)]
        )
    candidates = [index for index in unused if index not in raters]
    inferred = find_id_columns(
        source, table, candidates, raters or unused, sure=is_declared_wide(source, options)
    )
    if inferred.error:
        raise inferred.error
    return assign_item_ids(source, table, inferred.positions).select_columns("item", *columns)


def _get_only_column(source: Source, role: str, candidates: Sequence[int]) -> int:
    return candidates[0] if len(candidates) == 1 else _raise_column_error(source, role)


def _raise_column_error(source: Source, role: str) -> NoReturn:
    alternative = " or 'gold'" if role == "label" else ""
    raise InputError(
        f"{source.name} needs exactly one column named {format_value(role)}{alternative}. "
        f"Its columns are {format_list(source.header, 40)}."
    )
