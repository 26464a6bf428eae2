"""Routing of item ids to partitions."""

import polars as pl

from consensio.cluster.shuffle import ItemRanges
from consensio.data.column import DictionaryColumn


def test_unicode_forms_of_an_id_share_a_partition():
    items = DictionaryColumn(pl.Series(["\u00e9", "e\u0301"]))
    assert ItemRanges(pl.Series(["f"])).partition_items(items).tolist() == [1, 1]
