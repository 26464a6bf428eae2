"""The confusion matrices of the raters in the report, one for each target group."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl

from consensio.data.column import DictionaryColumn
from consensio.data.dataset import FittedDataset, TargetGroup
from consensio.preprocessing.ids import lookup_ids
from consensio.report.filters import truncate_text
from consensio.tables.confusion import build_confusion_table
from consensio.tables.kinds import collect_classes

MAX_MATRIX_COUNT = 3  # per rater
_MAX_CLASS_COUNT, _MAX_CONFUSION_COUNT, _MAX_CLASS_NAME_LENGTH = 10, 8, 24


class ConfusionMatrix(NamedTuple):
    """Up to `_MAX_CLASS_COUNT` classes it has `classes` and `counts`, else `top_confusions`."""

    title: str
    classes: list[str]
    counts: list[list[int]]  # (answer, label)
    top_confusions: list[tuple[str, str, int]]  # answer, label, count


class ConfusionMatrices:
    def __init__(self, fitted: FittedDataset, rater_codes: pl.Series) -> None:
        self._dataset, codebook = fitted.dataset, fitted.dataset.codebook
        # By rater: the target group's index, and the truth, label and count of its nonzero cells.
        self._cells: dict[int, list[tuple[int, list[int], list[int], list[int]]]]
        self._cells = defaultdict(list)
        self._class_codes, self._classes = collect_classes(self._dataset)
        if self._classes.is_empty() or not len(rater_codes):
            return
        table = build_confusion_table(fitted, raters=rater_codes.to_numpy())
        group_by_target = np.zeros(codebook.n_targets, np.int64)
        for index, group in enumerate(self._dataset.groups):
            group_by_target[group.targets] = index
        targets = np.zeros(len(table), np.int64)
        if codebook.targets is not None:
            targets = lookup_ids(DictionaryColumn(table["target"]), codebook.targets)
        cells = (
            pl.DataFrame(
                {
                    "rater": lookup_ids(DictionaryColumn(table["rater"]), codebook.raters),
                    "group": group_by_target[targets],
                    "truth": lookup_ids(DictionaryColumn(table["truth"]), self._classes),
                    "label": lookup_ids(DictionaryColumn(table["label"]), self._classes),
                    "count": table["count"],
                }
            )
            .group_by("rater", "group", "truth", "label", maintain_order=True)
            .sum()
            .group_by("rater", "group", maintain_order=True)
            .all()
            .sort(pl.col("count").list.sum(), descending=True, maintain_order=True)
            .group_by("rater", maintain_order=True)
            .head(MAX_MATRIX_COUNT)
        )
        for rater, *columns in cells.iter_rows():
            self._cells[rater].append(tuple(columns))

    def build_matrices(self, rater: int) -> list[ConfusionMatrix]:
        return [
            self._build_matrix(self._dataset.groups[index], truth, label, count)
            for index, truth, label, count in self._cells[rater]
        ]

    def _build_matrix(
        self, group: TargetGroup, truth: list[int], label: list[int], count: list[int]
    ) -> ConfusionMatrix:
        classes, title = self._classes, self._format_title(group)
        if len(group.classes) > _MAX_CLASS_COUNT:
            error_counts = np.where(np.equal(truth, label), 0, count)
            top_confusions = [
                (truncate_text(classes[truth[i]]), truncate_text(classes[label[i]]), count[i])
                for i in np.argsort(-error_counts, kind="stable")[:_MAX_CONFUSION_COUNT]
                if error_counts[i]
            ]
            return ConfusionMatrix(title, [], [], top_confusions)
        counts = np.zeros((len(group.classes),) * 2, np.int64)
        indices = np.searchsorted(self._class_codes, group.classes)
        counts[np.searchsorted(indices, truth), np.searchsorted(indices, label)] = count
        names = [truncate_text(classes[c], _MAX_CLASS_NAME_LENGTH) for c in indices.tolist()]
        return ConfusionMatrix(title, names, counts.tolist(), [])

    def _format_title(self, group: TargetGroup) -> str:
        names = self._dataset.codebook.targets
        if names is None or len(self._dataset.groups) == 1:
            return ""
        first, other_count = truncate_text(names[int(group.targets[0])]), len(group.targets) - 1
        return f"{first} and {other_count:,} more" if other_count else first
