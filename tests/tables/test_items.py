import polars as pl
import pytest

import consensio
from tests.factories import simulate_discrete_crowd


@pytest.mark.parametrize(
    "keep", [["confidence", "confidence_kept"], ["confidence_kept", "confidence"]]
)
def test_renamed_kept_column_does_not_collide_with_another(keep):
    item = pl.col("item")
    labels = simulate_discrete_crowd(20)[0].with_columns(
        confidence=item * 2, confidence_kept=item * 3
    )
    result = consensio.aggregate(labels, method="majority", keep=keep)
    for table in result.items, result.next(5):
        assert table["confidence"].max() <= 1
        assert (table["confidence_kept_kept"] == 2 * table["item"]).all()
        assert (table["confidence_kept"] == 3 * table["item"]).all()
