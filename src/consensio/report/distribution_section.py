"""The distribution of each target's answers: counts by class, or a histogram of numbers."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.data.column import cast_to_text
from consensio.report.filters import format_number, truncate_text
from consensio.report.views import KindView

_MAX_CLASS_COUNT, _BIN_COUNT = 12, 8


class Distribution(NamedTuple):
    target: str
    bars: list[tuple[str, int]]  # name and count
    total_count: int


def iter_distributions(views: Sequence[KindView]) -> Iterator[Distribution]:
    for view in views:
        dataset, items = view.fitted.dataset, view.summary.items
        targets = dataset.codebook.targets
        for group in dataset.groups:
            for code in group.targets.tolist():
                target, labels = None, items["label"]
                if targets is not None:
                    target = targets[code]
                    labels = labels.filter(items["target"] == target)
                if view.summary.is_continuous:
                    bars = _count_by_bin(labels)
                else:
                    bars = _count_by_class(labels, group.label_type.classes)
                yield Distribution(truncate_text(target), bars, len(labels))


def _count_by_class(labels: pl.Series, classes: pl.Series) -> list[tuple[str, int]]:
    """Return all `classes` in order, or the most frequent ones and the sum of the others."""
    counts = dict(cast_to_text(labels).value_counts().iter_rows())
    bars = [
        (value, counts.get(text, 0))
        for value, text in zip(classes, cast_to_text(classes), strict=True)
    ]
    if len(bars) > _MAX_CLASS_COUNT:
        bars.sort(key=lambda bar: -bar[1])
        others = bars[_MAX_CLASS_COUNT - 1 :]
        bars[_MAX_CLASS_COUNT - 1 :] = [(f"{len(others):,} others", sum(n for _, n in others))]
    return [(truncate_text(value), count) for value, count in bars]


def _count_by_bin(labels: pl.Series) -> list[tuple[str, int]]:
    values = labels.to_numpy()
    if np.ptp(values) <= 1e-9 * np.abs(values).max():
        return [(format_number(values[0]), len(values))]
    counts, edges = np.histogram(values, _BIN_COUNT)
    texts = [format_number(edge, edges[1] - edges[0]) for edge in edges]
    names = [f"{low} to {high}" for low, high in pairwise(texts)]
    return list(zip(names, counts.tolist(), strict=True))
