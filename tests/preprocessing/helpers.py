"""Builders and accessors for the preprocessing tests."""

import polars as pl
import pytest

import consensio

HEADER = "item,rater,label\n"


def build_frame(rows, *extra_columns):
    return pl.DataFrame(rows, ["item", "rater", "label", *extra_columns], orient="row")


def get_diagnostic_counts(result):
    return {diagnostic.code: diagnostic.count for diagnostic in result.diagnostics}


def get_error_options(data, match, **options):
    """Return the options that the expected `InputError` names."""
    with pytest.raises(consensio.InputError, match=match) as error:
        consensio.aggregate(data, **options)
    return error.value.options
