"""Write a review queue as one offline HTML page that collects decisions."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import polars as pl
import polars.selectors as cs

from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.messages import Option
from consensio.data.column import DictionaryColumn, cast_to_text
from consensio.data.dataset import Dataset, FittedDataset
from consensio.data.tags import QUESTION_COLUMN, TAG_COLUMN
from consensio.io.writers import files
from consensio.preprocessing.ids import lookup_ids
from consensio.preprocessing.multilabel import TAG_CLASSES
from consensio.report import SUFFIXES
from consensio.report.filters import format_number, format_percent
from consensio.report.templating import render_asset, render_template, write_page

_CSV_CELL = re.compile(r'((?:"[^"]*")+|[^\n]*)\n')  # One row of a CSV file with one column.
_MEDIA_DIRECTIVES = {"image": "img-src", "audio": "media-src"}


class _Target(NamedTuple):
    question: str | None
    tag: str | None
    group_index: int


def write_review_page(
    queue: pl.DataFrame,
    fitted: FittedDataset,
    path: files.Destination,
    *,
    image: str | None = None,
    audio: str | None = None,
) -> None:
    """Write `queue` to `path`. `image` and `audio` name kept columns of paths or URLs."""
    files.check_destinations([path], fitted.dataset.metadata.paths, SUFFIXES)
    media_columns = {kind: name for kind, name in (("image", image), ("audio", audio)) if name}
    destination = Path(path).expanduser()
    page = _render_page(queue, fitted.dataset, media_columns, f"{destination.stem}-decisions.csv")
    write_page(page, path)


def _render_page(
    queue: pl.DataFrame, dataset: Dataset, media_columns: Mapping[str, str], download_name: str
) -> str:
    item_ids = queue["item"].unique(maintain_order=True)
    codes = lookup_ids(DictionaryColumn(item_ids), dataset.codebook.items)
    kept = {
        column.name: _format_text(column.gather(codes)) for column in dataset.metadata.item_metadata
    }
    # The queue appends "_kept" to a kept column that has the name of one of its own.
    media_columns = {
        kind: name if name in kept else name.removesuffix("_kept")
        for kind, name in media_columns.items()
    }
    media = {kind: _resolve_media(kept, kind, name) for kind, name in media_columns.items()}
    data: dict[str, Any] = {
        "csv": _encode_csv(queue),
        "classLists": [_encode_classes(group.label_type.classes) for group in dataset.groups],
        "tagCells": TAG_CLASSES,
        "questions": _build_questions(queue, dataset, item_ids),
    }
    # Saved decisions are valid only for the same rows and classes.
    digest = sha256(json.dumps(data).encode()).hexdigest()[:16]
    data |= {
        "storageKey": f"consensio:{digest}:",
        "downloadName": download_name,
        "itemIds": _format_text(item_ids),
        "fields": [(name, kept[name]) for name in kept if name not in media_columns.values()],
        "media": [(kind, media_columns[kind], urls) for kind, urls in media.items()],
    }
    return render_template(
        "review.html",
        style=render_asset("page.css", "review.css"),
        script=render_asset("review.js"),
        # Pages are shared, so they must not disclose local directories.
        source=Path(dataset.metadata.name).name or dataset.metadata.name,
        media_policy="".join(_build_directive(kind, urls) for kind, urls in media.items()),
        data=data,
    )


def _format_text(column: pl.Series) -> list[str | None]:
    return cast_to_text(files.flatten_table(column.to_frame()).to_series()).to_list()


def _format_cells(column: pl.Series) -> list[str]:
    """Return the CSV cell of each value, which must already have its formulas escaped."""
    return _CSV_CELL.findall(column.to_frame().write_csv(include_header=False))


def _encode_csv(queue: pl.DataFrame) -> dict[str, Any]:
    """Return the cells before "decision", dictionary-encoded as an item's rows repeat its text."""
    # Ids are matched by their text, which for datetimes differs from the CSV writer's format.
    table = queue.drop("decision").with_columns(cs.datetime().cast(pl.String))
    table, columns = files.escape_table(files.format_mixed_labels(table)), []
    for column in table:
        index_by_cell: dict[str, int] = {}
        cells = _format_cells(column)
        indices = [index_by_cell.setdefault(cell, len(index_by_cell)) for cell in cells]
        columns.append({"cells": list(index_by_cell), "indices": indices})
    return {"header": _format_cells(pl.Series([*table.columns, "decision"])), "columns": columns}


def _encode_classes(classes: pl.Series) -> list[dict[str, str | None]]:
    texts = _format_text(classes)
    escaped = files.escape_table(pl.Series("label", texts, pl.String).to_frame()).to_series()
    cells = _format_cells(escaped)
    return [{"text": text, "cell": cell} for text, cell in zip(texts, cells, strict=True)]


def _describe_targets(dataset: Dataset) -> dict[int, _Target]:
    """Return the question, tag and target group of each target code."""
    targets, metadata = dataset.codebook.targets, dataset.metadata.target_metadata
    names = [None] if targets is None else _format_text(targets)
    tags: dict[str | None, tuple[str | None, str | None]] = {}
    if metadata is not None and TAG_COLUMN in metadata:
        rows = metadata.drop_nulls(TAG_COLUMN).select("target", QUESTION_COLUMN, TAG_COLUMN)
        tags = {target: (question, tag) for target, question, tag in rows.iter_rows()}
    pairs = [tags.get(name, (name, None)) for name in names]
    return {
        code: _Target(pairs[code][0], pairs[code][1], index)
        for index, group in enumerate(dataset.groups)
        for code in group.targets.tolist()
    }


def _build_questions(
    queue: pl.DataFrame, dataset: Dataset, item_ids: pl.Series
) -> list[dict[str, Any]]:
    """Return one entry for each item and question. The tags of a question share an entry."""
    targets, target_ids = _describe_targets(dataset), dataset.codebook.targets
    item_indices = lookup_ids(DictionaryColumn(queue["item"]), item_ids).tolist()
    target_codes = [0] * len(queue)
    if target_ids is not None:
        target_codes = lookup_ids(DictionaryColumn(queue["target"]), target_ids).tolist()
    labels = _format_text(queue["label"])
    questions: dict[object, dict[str, Any]] = {}
    for index, row in enumerate(queue.iter_rows(named=True)):
        item, (name, tag, group_index) = item_indices[index], targets[target_codes[index]]
        if dataset.groups[group_index].label_type.has_classes:
            consensus = f"{labels[index]} ({format_percent(row['confidence'])})"
        else:
            consensus = format_number(float(row["label"]), row["std"] or 0)
        entry = {"item": item, "name": name, "group": group_index, "rows": []}
        question = questions.setdefault((item, name, tag is None), entry)
        question["rows"].append((index, tag, consensus, row["votes"]))
    return list(questions.values())


def _resolve_media(kept: Mapping[str, list[str | None]], kind: str, name: str) -> list[str | None]:
    """Return each item's URL from the column `name`, or None where it is missing or unsupported."""
    if name not in kept:
        raise InputError(
            Option(kind, name), " must name a kept column. Set ", Option("keep", name), "."
        )
    urls = [_convert_to_url(value, kind) if value else None for value in kept[name]]
    if urls and not any(urls):
        raise InputError(
            Option(kind, name),
            f" needs paths, http(s) URLs or data:{kind}/ URLs, but the first value is "
            f"{format_value(kept[name][0])}.",
        )
    return urls


def _convert_to_url(value: str, kind: str) -> str | None:
    value = value.strip()
    if re.match(f"https?://|data:{kind}/", value, re.IGNORECASE):
        return value
    path = value.replace("\\", "/")
    # Reject other schemes and network shares. Quoting keeps "#", "?" and "%" in file names.
    return None if re.match(r"//|[a-z][a-z0-9+.-]*:", path, re.IGNORECASE) else quote(path) or None


def _build_directive(kind: str, urls: list[str | None]) -> str:
    """Return the content security policy directive that allows only the schemes of `urls`."""
    schemes = {url[: url.find(":") + 1].lower() for url in urls if url}
    sources = " ".join(sorted(scheme or "'self' file:" for scheme in schemes))
    return f"; {_MEDIA_DIRECTIVES[kind]} {sources}"
