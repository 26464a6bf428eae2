import polars as pl

from consensio.core.kinds import Kind
from consensio.label_types import create_label_type


def test_categorical_threshold_excludes_confidence_of_80_percent():
    label_type = create_label_type(Kind.NOMINAL, pl.Series(["a", "b"]))
    items = pl.DataFrame({"confidence": [1, 0.8, 0.7999], "tied": False}, strict=False)
    assert label_type.is_uncertain(items).to_list() == [False, False, True]
    assert label_type.describe_uncertainty(lambda function: [function(items)]).startswith("1 is")


def test_continuous_uncertainty_is_relative_to_median_margin_of_target():
    label_type = create_label_type(Kind.CONTINUOUS, None)
    margin = pl.Series([0.0, 0, 1, 1, 3, 100, 100, 200, 0])
    items = pl.DataFrame({"target": list("aaaaabbbc"), "lower": -margin, "upper": margin})
    assert label_type.compute_uncertainty(items).to_list() == [0, 0, 1, 1, 3, 1, 1, 2, 0]
    assert label_type.is_uncertain(items).arg_true().to_list() == [4]
    assert label_type.describe_uncertainty(lambda function: [function(items)]).startswith("1 is")
