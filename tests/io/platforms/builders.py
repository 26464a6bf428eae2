"""Builders of small platform exports, and helpers that read them."""

import csv
import io
import json

import polars as pl

import consensio
from consensio.core.options import Options
from consensio.io.platforms import EXPORTS
from consensio.io.platforms.export import CHOICE_COLUMNS


def read_rows(name, source, columns, **options):
    """Return `columns` of the long table that the reader of the format `name` produces."""
    table = EXPORTS[name].read(source, Options(**options))
    rows = table.frame.with_columns(**table.item_metadata).to_dicts()
    for row in rows:
        for role, choices in CHOICE_COLUMNS.items():
            if row.get(choices) is not None:
                row[role] = row[choices]
    return [tuple(row[column] for column in columns) for row in rows]


def aggregate_majority(data, columns="item label", **options):
    """Return the sorted rows of the space-separated `columns` of the majority vote."""
    result = consensio.aggregate(data, method="majority", **options)
    return sorted(result.items.select(columns.split()).rows())


def get_diagnostics(result, code):
    return [
        diagnostic for diagnostic in result.diagnostics if getattr(diagnostic, "code", None) == code
    ]


def build_labels(items, labels):
    """Return six labels: three raters on each of two `items`."""
    item_ids = [item for item in items for _ in range(3)]
    return pl.DataFrame({"item": item_ids, "rater": ["ann", "bob", "zoë"] * 2, "label": labels})


def build_csv(header, *rows, separator=","):
    """Return CSV text. `header` is space-separated, and lists and dicts become JSON cells."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(header.split())
    for row in rows:
        writer.writerow(json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in row)
    return text.getvalue()
