import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import consensio
from consensio.methods.continuous.common.robust import compute_target_medians
from tests.factories import build_table, encode_labels, simulate_continuous_crowd


@pytest.mark.parametrize("method", ["mean", "median"])
@pytest.mark.parametrize("per_item", [1, 4, 101])
def test_mean_and_median_match_numpy(method, per_item):
    labels, _ = simulate_continuous_crowd(n_items=20, n_raters=101, per_item=per_item)
    expected = getattr(np, method)(labels["label"].to_numpy().reshape(20, -1), axis=1)
    np.testing.assert_allclose(consensio.aggregate(labels, method=method).items["label"], expected)


@pytest.mark.parametrize("method", ["mean", "median", "independent-vb"])
def test_interval_coverage_is_near_nominal(method):
    labels, truth = simulate_continuous_crowd(n_items=3000)
    items = consensio.aggregate(labels, method=method).items
    assert 0.85 < ((items["lower"] <= truth) & (items["upper"] >= truth)).mean() < 0.96


@pytest.mark.parametrize("method", ["median", "auto"])
def test_estimates_resist_outlier_rater(method):
    labels, truth = simulate_continuous_crowd()
    outliers = pl.DataFrame({"item": range(0, 200, 4), "rater": 99, "label": 1e18})
    labels = pl.concat([labels, outliers], how="vertical_relaxed")
    result = consensio.aggregate(labels, method=method)
    assert np.sqrt(np.mean((result.items["label"].to_numpy() - truth) ** 2)) < 0.6
    assert result.raters.sort("quality")["rater"][0] == 99


@given(st.lists(st.tuples(st.integers(0, 2), st.floats(-1e99, 1e99)), min_size=1, max_size=40))
def test_target_medians_are_exact(samples):
    frame = build_table(*((item, 0, value, target) for item, (target, value) in enumerate(samples)))
    frame = pl.concat([frame, frame.head(1).with_columns(target=pl.lit(9, pl.Int64))])
    labels = encode_labels(frame, "continuous")
    actual = compute_target_medians(
        labels, labels.map_blocks(lambda block: (block.target, block.value))
    )
    groups = frame.sort("target").partition_by("target")
    assert list(actual) == [group["label"].sort()[(len(group) - 1) // 2] for group in groups]
