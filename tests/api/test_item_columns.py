"""The columns of `by` and `pair` are read on demand and aligned by item id."""

import pickle

import polars as pl
import pytest

import consensio
from consensio.api.item_columns import read_item_columns

LABELS = pl.DataFrame(
    [
        (f"i{index}", rater, "yes" if index % 3 else "no", "old" if index < 4 else "new")
        for index in reversed(range(10))
        for rater in ("ann", "bob")
    ],
    ["item", "rater", "label", "system"],
    orient="row",
)
EXPECTED_SYSTEMS = ["old"] * 4 + ["new"] * 6


def aggregate_labels(data, **options):
    return consensio.aggregate(data, method="majority", **options)


def read_systems(result, name="system"):
    return read_item_columns(result.fitted.dataset, {name: "by"})[0].to_list()


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_estimate_groups_by_column_that_was_not_kept(convert):
    result = aggregate_labels(data := convert(LABELS))
    table = result.estimate(by="system", passing="yes")
    assert type(table) is type(data)
    rows = pl.DataFrame(table).filter(statistic="pass_rate")
    assert dict(rows.select("system", "n_items").rows()) == {"old": 4, "new": 6}
    assert "system" not in result.table("items").columns


def test_columns_come_from_item_table_and_saved_model_input():
    items, labels = LABELS.select("item", "system").unique(), LABELS.drop("system")
    result = aggregate_labels(labels, items=items)
    assert read_systems(result, "System") == EXPECTED_SYSTEMS
    assert read_systems(result.model.predict(LABELS)) == EXPECTED_SYSTEMS


def test_changed_or_deleted_file_is_an_error_unless_column_is_kept(write):
    path = write(LABELS.write_csv())
    result, kept_result = aggregate_labels(path), aggregate_labels(path, keep="system")
    assert read_systems(result) == EXPECTED_SYSTEMS
    write(LABELS.write_csv().replace("old", "older"))
    with pytest.raises(consensio.InputError, match=r"has changed.*keep=\['system'\]"):
        read_systems(result)
    path.unlink()
    with pytest.raises(consensio.InputError, match="no longer available"):
        read_systems(result)
    assert read_systems(kept_result) == EXPECTED_SYSTEMS


def test_mutated_frame_is_an_error():
    result = aggregate_labels(frame := LABELS.to_pandas())
    frame.loc[0, "label"] = "yes"
    with pytest.raises(consensio.InputError, match="labels differ"):
        read_systems(result)


def test_pickled_result_omits_input():
    result = pickle.loads(pickle.dumps(aggregate_labels(LABELS)))
    assert len(result.items) == 10
    with pytest.raises(consensio.InputError, match="no longer available"):
        read_systems(result)


@pytest.mark.parametrize("keep", [None, "system"])
def test_column_that_varies_within_item_suggests_composite_key(keep):
    labels = pl.concat(
        [LABELS, LABELS.with_columns(rater=pl.col("rater") + "2", system=pl.lit("x"))]
    )
    with pytest.raises(consensio.InputError, match="several values within 10 items") as error:
        aggregate_labels(labels, keep=keep).estimate(by="system")
    assert error.value.options["item"][-1] == "system"


def test_unknown_column_error_names_its_option():
    with pytest.raises(consensio.InputError, match=r"no column 'prompt' \(`pair`\)"):
        aggregate_labels(LABELS).estimate(by="system", baseline="old", pair="prompt")


def test_summary_and_diagnostics_describe_last_estimate():
    result = aggregate_labels(LABELS)
    summary, diagnostic_count = result.summary, len(result.diagnostics)
    result.estimate()
    added = result.diagnostics[diagnostic_count:]
    result.estimate()
    assert added
    assert result.summary == "\n".join([summary, *map(str, added)])
