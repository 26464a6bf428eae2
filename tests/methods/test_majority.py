import numpy as np
import polars as pl
import pytest

import consensio
from tests.factories import build_table, get_probability_matrix, simulate_discrete_crowd


@pytest.mark.parametrize("n_classes", [3, 40])
def test_probabilities_equal_vote_shares(n_classes):
    labels, _ = simulate_discrete_crowd(n_classes=n_classes)
    votes = np.zeros((200, n_classes))
    np.add.at(votes, (labels["item"], labels["label"]), 0.2)
    result = consensio.aggregate(labels, "nominal", "majority")
    np.testing.assert_allclose(get_probability_matrix(result), votes, atol=1e-12)


def test_tie_is_flagged_and_broken_by_class_frequency_then_order():
    labels = build_table((1, 1, "a"), (1, 2, "z"), (2, 1, "z"), (3, 1, "c"), (3, 2, "b"))
    items = consensio.aggregate(labels, method="majority").items
    assert items.select("label", "tied").rows() == [("z", True), ("z", False), ("b", True)]


def test_probabilities_are_sparse_with_many_classes():
    labels = build_table(*((item, 0, f"class {item}") for item in range(300)), (0, 1, "class 5"))
    gold = pl.DataFrame({"item": [1], "label": ["class 9"]})
    probabilities = consensio.aggregate(labels, "nominal", "majority", gold).probabilities
    assert probabilities.head(3).rows() == [
        (0, "class 0", 0.5),
        (0, "class 5", 0.5),
        (1, "class 9", 1),
    ]
    assert len(probabilities) == 301
