import numpy as np
import pytest

from consensio.core.messages import Count, Option, render_message


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("{text}", "{text}"),
        (Option("exclude_rater"), "`exclude_rater`"),
        (Option("kind", "ordinal"), "kind='ordinal'"),
        (Option("order", ["a", 2]), "order=['a', 2]"),
        (Option("escape", False), "escape=False"),
        (Option("missing", ""), "missing=''"),
        (Count(0, "label"), "0 labels"),
        (Count(1, "label"), "1 label"),
        (Count(np.int64(1200), "class"), "1,200 classes"),
    ],
)
def test_part_renders_for_library(part, expected):
    assert render_message([part]) == expected


def test_custom_formatter_applies_only_to_options():
    parts = ["Skipped ", Count(2, "row"), ". Set ", Option("item"), "."]
    assert render_message(parts, lambda option: option.name.upper()) == "Skipped 2 rows. Set ITEM."
