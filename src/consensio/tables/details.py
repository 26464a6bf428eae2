"""A method's fitted parameters, as long tables."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from consensio.core.fork import check_fork_safety
from consensio.data.codebook import Codebook
from consensio.data.dataset import FittedDataset, TargetGroup
from consensio.engine.executor import Partitioned
from consensio.engine.method import Detail, Fit
from consensio.label_types.base import Columns
from consensio.tables.confusion import build_confusion_table
from consensio.tables.items import decode_ids, stack_units
from consensio.tables.keys import add_target_keys
from consensio.tables.kinds import CLASS_AXES, concat_tables


class Details(Mapping[str, Any]):
    """Tables by name, each built on access and converted by `export`."""

    def __init__(self, fitted: FittedDataset, export: Callable[[pl.DataFrame], Any]) -> None:
        self.fitted, self._export = fitted, export
        self._details = [fit.model.get_details() for fit in fitted.fits]
        names = [
            name
            for details in self._details
            for name, detail in details.items()
            if detail.axes != ("rater",)  # These are columns of the rater table.
        ]
        names += [name for fit in fitted.fits for name in fit.unit_details]
        if any(group.label_type.has_classes for group in fitted.dataset.groups):
            names += ["confusion", "confusion_counts"]
        self._names = list(dict.fromkeys(names))

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        check_fork_safety()
        return self._export(self._build_table(name))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Details({self._names})"

    def _build_table(self, name: str) -> pl.DataFrame:
        dataset, fits = self.fitted
        if any(name in fit.unit_details for fit in fits):
            return _build_unit_table(self.fitted, name)
        tables = [
            _build_long_table(details[name], dataset.codebook, group, add_target=len(fits) > 1)
            for group, details in zip(dataset.groups, self._details, strict=True)
            if name in details
        ]
        if tables:
            return add_target_keys(concat_tables(tables), dataset)
        counts = build_confusion_table(self.fitted)
        # A method without confusion matrices gets the empirical ones, under the same columns.
        table = counts.drop("count").rename({"share": "value"}) if name == "confusion" else counts
        return add_target_keys(table, dataset)


def _build_unit_table(fitted: FittedDataset, name: str) -> pl.DataFrame:
    def build_columns(group: TargetGroup, fit: Fit) -> Partitioned[Columns] | None:
        if name not in fit.unit_details:
            return None
        return group.labels.executor.map_blocks(lambda part: {name: part}, fit.unit_details[name])

    return decode_ids(stack_units(fitted, build_columns), fitted.dataset, add_kept=False)


def _build_long_table(
    detail: Detail, codebook: Codebook, group: TargetGroup, *, add_target: bool
) -> pl.DataFrame:
    """With `add_target`, a detail without a target axis is listed under the group's first one."""
    ids = {"rater": codebook.raters.gather(group.raters)}
    if group.label_type.has_classes:
        ids |= dict.fromkeys(CLASS_AXES, group.label_type.classes)
    indices = np.indices(detail.values.shape, np.uint32).reshape(len(detail.axes), -1)
    axes = dict(zip(detail.axes, indices, strict=True))
    if codebook.targets is None:
        axes.pop("target", None)
    else:
        ids["target"] = codebook.targets.gather(group.targets)
        if add_target and "target" not in axes:
            axes = {"target": np.zeros(detail.values.size, np.uint32)} | axes
    columns = {
        axis: ids[axis].gather(index) if axis in ids else index.astype(np.int64) + 1
        for axis, index in axes.items()
    }
    table = pl.DataFrame(columns | {"value": detail.values.ravel()})
    return table.drop_nulls("rater") if "rater" in columns else table
