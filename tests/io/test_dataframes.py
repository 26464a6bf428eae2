import datetime
import subprocess
import sys
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import consensio
from tests.factories import simulate_discrete_crowd


def test_result_is_equal_across_libraries(tmp_path):
    labels, _ = simulate_discrete_crowd()
    labels.write_csv(tmp_path / "all.csv")
    labels.write_parquet(tmp_path / "all.parquet")
    labels.head(333).write_csv(tmp_path / "first.csv")
    labels.slice(333).write_parquet(tmp_path / "rest.parquet")
    sources = [
        (labels.lazy(), pl.DataFrame),
        (labels.to_pandas(), pd.DataFrame),
        (labels.to_pandas().set_index("item"), pd.DataFrame),
        (labels.to_arrow(), pa.Table),
        (str(tmp_path / "all.csv"), pl.DataFrame),
        (tmp_path / "all.parquet", pl.DataFrame),
        ([tmp_path / "first.csv", tmp_path / "rest.parquet"], pl.DataFrame),
    ]
    expected = consensio.aggregate(labels)
    for source, library in sources:
        result = consensio.aggregate(source)
        for name in "items", "raters", "probabilities":
            assert isinstance(getattr(result, name), library)
            assert pl.DataFrame(getattr(result, name)).equals(getattr(expected, name))


def test_numeric_strings_give_same_samples_as_integers():
    labels, _ = simulate_discrete_crowd()
    method = consensio.methods.SeparatingWidth(max_iter=4, warm_up=0)
    numbers, text = (
        consensio.aggregate(data, method=method).items for data in (labels, labels.cast(pl.String))
    )
    assert text.equals(numbers.cast(dict.fromkeys(["item", "label"], pl.String)))


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([3, 9], dtype="int8"),
        pd.Series([3, 9], dtype="Int64"),
        pd.Series([-(2**63), 2**63 - 1]),
        pd.Series([1, 2**64 - 1], dtype="uint64"),
        pd.Series([3.0, 9.0], dtype="float32"),
        pd.Series([False, True]),
        pd.Series([False, True], dtype="boolean"),
        pd.Series(["007", "7"]),
        pd.Series(["7", "8"], dtype="string[pyarrow]"),
        pd.Series(["a", "b"], dtype="string[python]"),
        pd.Series(["a", "b"], dtype=object),
        pd.Series(["a", "b"], dtype=pd.CategoricalDtype(["b", "unused", "a"])),
        pd.Series([uuid.UUID(int=1), uuid.UUID(int=2)]),
        pd.Series(pd.date_range("2020", periods=2, tz="Asia/Tokyo")),
    ],
    ids=lambda values: str(values.dtype),
)
def test_pandas_dtypes_are_restored(values):
    result = consensio.aggregate(pd.DataFrame(dict.fromkeys(["item", "rater", "label"], values)))
    for column in result.items["item"], result.items["label"], result.raters["rater"]:
        pd.testing.assert_series_equal(column, values, check_names=False)


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020", periods=2, unit="ns") + pd.Timedelta(1, "ns"),
        pd.date_range("2020", periods=2, tz="Asia/Tokyo", unit="us"),
        pd.DatetimeIndex(["2020-01-02", None]).as_unit("us"),
        pd.to_timedelta([1, 2], "h").as_unit("us"),
    ],
    ids=["naive", "aware", "null", "duration"],
)
def test_kept_pandas_temporal_column_retains_dtype(values):
    frame = pd.DataFrame({"item": [1, 2], "rater": 0, "label": "x", "sent": values})
    items = consensio.aggregate(frame, method="majority", keep="sent").items
    pd.testing.assert_series_equal(items["sent"], frame["sent"])


def test_kept_datetimes_in_seconds_with_fixed_offset_retain_instant():
    values = pd.DatetimeIndex(["2020-01-02 03:00+05:30"]).as_unit("s")
    frame = pd.DataFrame({"item": 1, "rater": 0, "label": "x", "sent": values})
    assert consensio.aggregate(frame, method="majority", keep="sent").items["sent"][0] == values[0]


def test_mixed_type_pandas_ids_are_restored():
    frame = pd.DataFrame({"item": [1, "a", (2, 3)], "rater": 0, "label": "x"})
    assert set(consensio.aggregate(frame).items["item"]) == {1, "a", (2, 3)}


@pytest.mark.parametrize(
    "values",
    [
        pl.Series([-100, 100], dtype=pl.Int8),
        pl.Series([3.0, 9.0]),
        pl.Series([False, True]),
        pl.Series(["1", "2"]),
        pl.Series(["a", "b"], dtype=pl.Categorical),
        pl.Series(["a", "b"], dtype=pl.Enum(["b", "unused", "a"])),
        pl.Series([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    ],
    ids=lambda values: str(values.dtype),
)
@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_arrow])
def test_polars_and_arrow_dtypes_are_restored(values, convert):
    frame = convert(pl.DataFrame(dict.fromkeys(["item", "rater", "label"], values)))
    items = consensio.aggregate(frame).items
    for name in "item", "label":
        assert pl.Series(items[name]).to_list() == values.to_list()
        assert items.select([name]).schema == frame.select([name]).schema


def test_ordered_categorical_defines_class_order():
    categories = pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"item": [1, 2], "rater": 0, "label": categories})
    for source in frame, pa.Table.from_pandas(frame):
        probabilities = consensio.aggregate(source, "ordinal").table("probabilities")
        assert probabilities["label"].head(3).to_list() == ["low", "mid", "high"]


def test_pandas_works_without_pyarrow():
    code = (
        "import sys; sys.modules['pyarrow'] = None; import pandas, consensio;"
        "frame = pandas.DataFrame({'item': ['a'], 'rater': ['b'], 'label': ['c']});"
        "print(consensio.aggregate(frame, method='majority').items['label'][0])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "c\n"


def test_binary_ids_and_duration_labels_are_accepted():
    labels = pl.DataFrame({"item": b"\xff", "rater": [b"\xfe", b"\xfd"], "label": [1500, 2500]})
    labels = labels.with_columns(pl.col("label").cast(pl.Duration("ms")))
    result = consensio.aggregate(labels, method="mean")
    assert result.items.select("item", "label").rows() == [(b"\xff", 2.0)]
    assert result.raters["rater"].to_list() == [b"\xfd", b"\xfe"]


def test_duplicate_index_in_wide_frame_raises():
    first = pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"], "c": ["x", "x"]})
    joined = pd.concat([first, first[::-1].reset_index(drop=True)])
    with pytest.raises(consensio.InputError, match=r"(?s)\b0\b.*reset_index"):
        consensio.aggregate(joined)
    result = consensio.aggregate(joined.reset_index(drop=True), method="majority")
    assert result.items["label"].tolist() == ["x", "y", "y", "x"]
    assert len(consensio.aggregate(joined, repeats="collapse").items) == 2
