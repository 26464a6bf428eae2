"""The public signatures, as a type checker sees them."""

import pytest

PROGRAM = """
from typing import assert_type

import pandas as pd
import polars as pl

import consensio

assert_type(consensio.aggregate(pd.DataFrame(), order=["a", "b"]).items, pd.DataFrame)
assert_type(consensio.aggregate([pl.DataFrame()], "ordinal").raters, pl.DataFrame)
assert_type(consensio.aggregate("labels.csv").next(10), pl.DataFrame)
assert_type(consensio.agreement(pd.DataFrame()), pd.DataFrame)
assert_type(consensio.load("model").predict(pd.DataFrame()).items, pd.DataFrame)
consensio.aggregate("labels.csv", repeats="twice")  # type: ignore[arg-type]
consensio.aggregate("labels.csv", raterr="name")  # type: ignore[call-arg]
"""


def test_result_tables_have_the_type_of_the_input(write, tmp_path):
    mypy_api = pytest.importorskip("mypy.api")
    program = write(PROGRAM, "program.py")
    output, _, status = mypy_api.run([str(program), "--strict", f"--cache-dir={tmp_path}"])
    assert status == 0, output
