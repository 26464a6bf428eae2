"""Reading of any supported input into one `LabelTable`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option, Part
from consensio.core.options import Options
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.questions import list_questions
from consensio.data.source import Source
from consensio.data.table import LabelTable
from consensio.io import directories, platforms
from consensio.io.files import open_file, open_sheets
from consensio.io.formats.dataframe import open_frame
from consensio.io.formats.excel import ExcelSource
from consensio.io.headerless import resolve_header
from consensio.io.inference import roles
from consensio.io.inference.derived_files import check_derived_raters
from consensio.io.layouts import wide
from consensio.io.layouts.long import read_long
from consensio.io.nesting import check_nested_labels
from consensio.io.questions import resolve_questions
from consensio.io.sheets import select_rater_sheets

# A file or directory path, "-" for standard input, a data frame, an array, or a list of these.
Data = Any


def read_labels(
    data: Data,
    options: Options,
    excluded_paths: Sequence[Path] = (),
    *,
    with_target: bool = False,
    adapted: Callable[[Source, Options], Options] = lambda _, options: options,
) -> LabelTable:
    """Read and concatenate all sources in `data`.

    `excluded_paths` are gold files, which may be inside an input directory. `with_target` keeps
    the target column even if each item has one target. `adapted` returns the options for one
    source.
    """
    check_stdin_used_once(data, list(excluded_paths))
    if options.rater == roles.SHEET and options.sheet is not None:
        raise InputError(
            Option("rater", roles.SHEET), " reads every sheet. Omit ", Option("sheet"), "."
        )
    sources = open_sources(
        data, options, "the data", excluded_paths, split_sheets=options.rater == roles.SHEET
    )
    excluded = {path.resolve() for path in excluded_paths}

    def should_skip(source: Source) -> bool:
        is_gold = source.path is not None and source.path.resolve() in excluded
        return directories.is_gold_or_result(source) or (
            is_gold and roles.is_single_rater(source, options)
        )

    skipped = [*filter(should_skip, sources)]
    if len(skipped) == len(sources):
        skipped = []
    sources = [source for source in sources if source not in skipped]
    is_multi_source = len(sources) > 1 or any(path.is_dir() for path in _list_path_parts(data))
    is_file_per_rater = (
        (is_multi_source or options.rater == roles.FILE)
        and options.rater != roles.SHEET
        and options.format != "slots"
        and all(source.path and roles.is_single_rater(source, options) for source in sources)
    )
    if is_file_per_rater:
        directories.check_rater_file_names([source.path for source in sources])
    raters = (
        directories.derive_rater_names(source.path for source in sources)
        if is_file_per_rater
        else [None] * len(sources)
    )
    tables = [
        read_source(source, rater, adapted(source, options), len(sources))
        for source, rater in zip(sources, raters, strict=True)
    ]
    _check_wide_tables(tables, options)
    table = LabelTable.concat_tables(tables)
    has_source_raters = options.rater in (roles.FILE, roles.SHEET) or (
        is_file_per_rater and table.layout == "long"
    )
    for diagnostic in _describe_sheets(sources, options) + directories.describe_file_selection(
        has_source_raters and is_file_per_rater,
        [source.name for source in skipped],
        [rater for rater in raters if rater],
    ):
        table = table.add_diagnostic(diagnostic)
    if options.question and "target" in table.columns and "*" in str(options.question):
        questions = roles.expand_patterns(options.question, list_questions(table))
        options = replace(options, question=questions)
    table = resolve_questions(platforms.filter_export_rows(table, options), options, with_target)
    return check_derived_raters(table, options) if has_source_raters else table


def _describe_sheets(sources: Sequence[Source], options: Options) -> list[Diagnostic]:
    sheets = [source for source in sources if isinstance(source, ExcelSource)]
    diagnostics = []
    hint: tuple[Part, ...] = " (", Option("sheet"), " selects one)."
    if options.rater == roles.SHEET:
        titles = format_list(list(dict.fromkeys(sheet.title for sheet in sheets)))
        message = f"Used each sheet name as the rater id: {titles}."
        diagnostics.append(Diagnostic("rater-from-sheet-name", message))
        hint = (" (gold, or no item and label columns).",)
    return diagnostics + [
        Diagnostic("sheets-skipped", f"Skipped the other sheets: {format_list(skipped)}", *hint)
        for sheet in sheets
        if (skipped := sheet.skipped_sheets)
    ]


def check_stdin_used_once(*inputs: Data | None) -> None:
    """Raise if standard input occurs more than once in `inputs`."""
    if sum(str(path) == "-" for data in inputs for path in _list_path_parts(data)) > 1:
        raise InputError(
            "Standard input can be read only once, but - is given twice. Save one to a file."
        )


def exclude_files(data: Data, excluded_paths: Sequence[Path]) -> Data:
    """Remove `excluded_paths` from `data`, expanding directories to their files if needed."""
    excluded = {path.resolve() for path in excluded_paths}
    files = list_paths(data)
    remaining = [file for file in files if file.resolve() not in excluded]
    has_only_paths = len(_list_path_parts(data)) == len(list_inputs(data))
    return remaining if has_only_paths and 0 < len(remaining) < len(files) else data


def list_paths(data: Data) -> list[Path]:
    """List every file that reading `data` may open."""
    return [file for path in _list_path_parts(data) for file in directories.list_files(path)]


def _list_path_parts(data: Data) -> list[Path]:
    return [
        Path(part).expanduser() for part in list_inputs(data) if isinstance(part, str | os.PathLike)
    ]


def list_inputs(data: Data) -> Sequence[Any]:
    return data if isinstance(data, list | tuple) else [data]


def open_sources(
    data: Data,
    options: Options,
    name: str,
    excluded_paths: Sequence[Path] = (),
    *,
    split_sheets: bool = False,
) -> list[Source]:
    """Open each part of `data`. `name` identifies in-memory inputs in messages.

    With `split_sheets`, each rater's sheet of a workbook is a source.
    """
    if not list_inputs(data):
        raise InputError(f"{name.capitalize()} is an empty list.")
    is_known = partial(roles.is_known, options)

    def open_path(path: Path) -> Sequence[Source]:
        if split_sheets:
            return select_rater_sheets(open_sheets(path, is_known), options)
        return [open_file(path, options, is_known)]

    sources: list[Source] = []
    for part in list_inputs(data):
        if not isinstance(part, str | os.PathLike):
            sources.append(open_frame(part, name))
        elif (path := Path(part).expanduser()).is_dir():
            sources += directories.open_directory(path, open_path, excluded_paths)
        else:
            sources += open_path(path)
    return sources


def read_source(source: Source, rater: str | None, options: Options, n_sources: int) -> LabelTable:
    """Read one of `n_sources` sources. `rater` is the rater id of a per-rater file."""
    has_source_rater = options.rater in (roles.FILE, roles.SHEET)
    if has_source_rater:
        rater = _get_source_rater(source, rater, options)
    if (export := platforms.detect_export(source, options)) is not None:
        if not has_source_rater:
            return platforms.read_export(export, source, options, n_sources)
        exported = platforms.read_export(export, source, replace(options, rater=None), n_sources)
        return _assign_export_rater(exported, str(rater))
    source = resolve_header(source, options)
    if options.format == "slots" and not options.columns and _is_long_with_slots(source, options):
        return read_long(source, options)
    may_be_wide = rater is None and options.format is None and roles.can_be_wide(source, options)
    if has_source_rater and wide.is_declared_wide(source, options):
        raise InputError(
            Option("rater", options.rater),
            " cannot be combined with a wide layout. List the label columns in ",
            Option("question"),
            ".",
        )
    if may_be_wide and not options.columns:
        check_nested_labels(source, options)
    if wide.is_declared_wide(source, options) or may_be_wide:
        if (table := wide.read_wide(source, options)) is not None:
            return table
        if not may_be_wide:
            raise InputError(f"{source.name} has no rater columns.")
    return read_long(source, options, rater)


def _is_long_with_slots(source: Source, options: Options) -> bool:
    """Whether the slots format means one anonymous vote per row, not one per column."""
    questions = roles.expand_patterns(options.question or (), source.header)
    has_columns = all(roles.find_columns_by_name(source, name) for name in questions)
    return bool(options.label or (questions and has_columns))


def _get_source_rater(source: Source, file_rater: str | None, options: Options) -> str:
    """Return the rater id of `source` if `options.rater` is `@file` or `@sheet`."""
    if options.rater == roles.FILE and source.path:
        return file_rater or directories.derive_rater_names([source.path])[0]
    if options.rater == roles.SHEET and isinstance(source, ExcelSource) and source.title:
        return source.title
    required = "named files" if options.rater == roles.FILE else "a workbook and a local run"
    raise InputError(Option("rater", options.rater), f" requires {required}, unlike {source.name}.")


def _assign_export_rater(table: LabelTable, rater: str) -> LabelTable:
    """Overwrite the rater. Record ids of separate installations collide, so they are prefixed."""
    if "record" in table.columns:
        records = table["record"]
        prefixed = f"{rater}/" + cast_to_text(records.values)
        table = table.assign_column("record", records.replace_values(prefixed))
    return table.assign_column("rater", DictionaryColumn.from_constant(rater, len(table)))


def _check_wide_tables(tables: Sequence[LabelTable], options: Options) -> None:
    """Raise if several wide tables cannot be combined unambiguously."""
    sheets = [table for table in tables if table.layout in ("wide", "slots")]
    if len(tables) < 2 or not sheets:
        return
    for sheet in sheets:
        if "item" not in sheet.names and sheet.sources[0].path is not None:
            raise InputError(
                f"{sheet.name} has no item column, so it cannot be joined with other files. Set ",
                Option("item"),
                ".",
            )
    if len(sheets) < 2 or wide.is_declared_wide(sheets[0].sources[0], options):
        return
    items = [set(sheet["item"].drop_unused_values().values) for sheet in sheets[:2]]
    columns = [set(sheet["rater"].values) for sheet in sheets[:2]]
    if columns[0] == columns[1] and items[0] & items[1]:
        raise InputError(
            f"{sheets[0].name} and {sheets[1].name} have the same columns and share items. If each "
            "file is one rater, list the questions in ",
            Option("question"),
            ". If the columns are raters, set ",
            Option("format", "wide"),
            ".",
        )
