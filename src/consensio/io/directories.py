"""Directory inputs, and files that each contain the labels of one rater."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from consensio.core.diagnostics import Diagnostic
from consensio.core.errors import InputError
from consensio.core.formatting import format_list
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.source import Source
from consensio.io.decisions import is_review_file
from consensio.io.files import SUFFIXES, format_path, get_suffix
from consensio.io.inference.name_hints import has_gold_word, is_gold_name
from consensio.io.inference.roles import (
    GOLD_NAMES,
    STANDARD_NAMES,
    find_columns_by_aliases,
    normalize_name,
)
from consensio.io.platforms import sagemaker

_UNSUPPORTED_WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".xlsm", ".ods")


@dataclass(frozen=True, kw_only=True, eq=False)
class _WideOutput(Source):
    """A written wide table, which only the other files of its directory identify as a result."""

    source: Source

    def read(self, positions: Sequence[int]) -> list[DictionaryColumn]:
        return self.source.read(positions)


def list_files(path: Path, suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """List files recursively, except hidden files and the auxiliary files of Excel and Spark."""
    if not path.is_dir():
        return [path]
    paths = []
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "_"))]
        files = (Path(directory, name) for name in names if not name.startswith((".", "_", "~$")))
        paths += [file for file in files if get_suffix(file) in suffixes]
    return sorted(paths)


def open_directory(
    directory: Path, open_file: Callable[[Path], Sequence[Source]], excluded_paths: Sequence[Path]
) -> list[Source]:
    """Open every supported file in `directory` except `excluded_paths`."""
    files = list_files(directory)
    if responses := [file for file in files if sagemaker.is_response(file)]:
        return [sagemaker.open_responses(format_path(directory), responses)]
    excluded = {path.resolve() for path in excluded_paths}
    check_workbook_formats(directory, files)
    if not (files := [file for file in files if file.resolve() not in excluded]):
        sagemaker.reject_manifests(directory)
        raise InputError(
            f"The directory {format_path(directory)} has no {', '.join(SUFFIXES)} files."
        )
    return _mark_wide_outputs([source for file in files for source in open_file(file)])


def _mark_wide_outputs(sources: list[Source]) -> list[Source]:
    """Detect tables without raters whose columns are named after the questions of a long table."""
    candidates = [s for s in sources if "item" in s.header[:1] and not _has_rater_column(s)]
    if not (candidates := [source for source in candidates if not is_gold_or_result(source)]):
        return sources
    questions = {
        question
        for source in filter(_has_rater_column, sources)
        for position in find_columns_by_aliases(source, ("target", "question"))
        for question in cast_to_text(source.read([position])[0].values).unique()
    }
    return [
        _WideOutput(name=source.name, header=source.header, path=source.path, source=source)
        if source in candidates and len(questions.intersection(source.header)) > 1
        else source
        for source in sources
    ]


def check_workbook_formats(directory: Path, files: Sequence[Path]) -> None:
    """Raise if a workbook in an unsupported format has no converted copy among `files`."""
    converted = {file.with_name(_get_stem(file)) for file in files}
    for file in list_files(directory, _UNSUPPORTED_WORKBOOK_SUFFIXES):
        if file.with_name(_get_stem(file)) not in converted:
            raise InputError(
                f"{format_path(file)} has an unsupported format. Save it as .xlsx or .csv, or "
                "move it out of the directory."
            )


def is_gold_or_result(source: Source) -> bool:
    """Detect consensio output by its columns, and gold files by their names."""
    header = set(source.header)
    if {"item", "n_labels"} <= header or {"rater", "n_labels", "quality"} <= header:
        return True
    if isinstance(source, _WideOutput) or is_review_file(source) or _is_probability_output(source):
        return True
    if source.path is None:
        return False
    stem = _get_stem(source.path)
    if normalize_name(stem) in GOLD_NAMES:
        return True
    return not _has_rater_column(source) and is_gold_name(stem)


def _has_rater_column(source: Source) -> bool:
    return bool(find_columns_by_aliases(source, STANDARD_NAMES["rater"]))


def _is_probability_output(source: Source) -> bool:
    """With further columns it may be a classifier's labels, unless each unit's rows sum to 1."""
    header, required = set(source.header), {"item", "label", "probability"}
    if header - {"target"} == required:
        return True
    if not required <= header or _has_rater_column(source):
        return False
    keys = [name for name in ("item", "target") if name in header]
    table = source.read_frame([*keys, "probability"])
    probability = cast_to_text(table["probability"]).cast(pl.Float64, strict=False)
    sums = table.with_columns(probability).group_by(keys).sum()["probability"]
    return len(sums) < len(table) and bool(((sums - 1).abs() < 0.01).all())


def describe_file_selection(
    is_file_per_rater: bool, skipped_names: Sequence[str], rater_names: Sequence[str] = ()
) -> list[Diagnostic]:
    """Return the diagnostics about rater ids from file names and about skipped files."""
    diagnostics = []
    if is_file_per_rater:
        listed = f": {format_list(rater_names)}" if rater_names else ""
        message = f"Used each file name as the rater id{listed}."
        diagnostics += [Diagnostic("rater-from-file-name", message)]
    if skipped_names:
        message = f"Skipped {format_list(skipped_names)}: gold labels or results, not labels."
        diagnostics += [Diagnostic("files-skipped", message)]
    return diagnostics


def check_rater_file_names(files: Sequence[Path | None]) -> None:
    """Raise if some but not all names of per-rater `files` suggest gold labels."""
    gold_files = [file for file in files if file and has_gold_word(_get_stem(file))]
    if 0 < len(gold_files) < len(files):
        raise InputError(
            f"The name of {format_path(gold_files[0])} suggests gold labels, not a rater's labels. "
            "Pass it as ",
            Option("gold"),
            ", exclude it, or rename it.",
        )


def derive_rater_names(files: Iterable[Path | None]) -> list[str]:
    """Return the file stems or, if they collide, the paths relative to the common directory."""
    paths = [path.absolute() for path in files if path is not None]
    if len({_get_stem(path) for path in paths}) == len(set(paths)):
        return [_get_stem(path) for path in paths]
    common = os.path.commonpath([path.parent for path in paths])
    return [(path.parent / _get_stem(path)).relative_to(common).as_posix() for path in paths]


def _get_stem(path: Path) -> str:
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
