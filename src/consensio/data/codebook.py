"""The mapping from integer codes to ids and classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from consensio.core.arrays import Codes
from consensio.core.kinds import Kind
from consensio.data.classes import Classes


class Scale(NamedTuple):
    """The kind and classes with which the labels of some targets are encoded."""

    kind: Kind
    classes: Classes | None  # None for continuous labels
    targets: Codes  # sorted


@dataclass(frozen=True, eq=False)
class Codebook:
    """The `scales` partition the targets. Class codes are consecutive from scale to scale."""

    items: pl.Series
    raters: pl.Series  # null for anonymous raters
    targets: pl.Series | None  # None without a target column
    scales: tuple[Scale, ...]

    @property
    def n_targets(self) -> int:
        return 1 if self.targets is None else len(self.targets)

    @property
    def kind(self) -> Kind | None:
        """The kind of all targets, or None if they differ in kind."""
        kinds = {scale.kind for scale in self.scales}
        return kinds.pop() if len(kinds) == 1 else None

    @cached_property
    def classes(self) -> Classes | None:
        """The classes of all scales by code, or None if all are continuous.

        A value may occur in several scales, so labels are encoded with the classes of their scale.
        If the scales differ in dtype, the values are text, so that one column can hold any label.
        """
        parts = [scale.classes for scale in self.scales if scale.classes is not None]
        if len(self.scales) == 1 or not parts:
            return self.scales[0].classes
        values = [part.values for part in parts]
        if len(parts) < len(self.scales) or len({series.dtype for series in values}) > 1:
            values = [series.cast(pl.String) for series in values]
        return Classes(pl.concat(values), parts[0].keep_case)

    @property
    def class_offsets(self) -> list[int]:
        """The code of the first class of each scale."""
        return [0, *accumulate(len(scale.classes or ()) for scale in self.scales[:-1])]

    def get_scale_index(self, target: int) -> int:
        return int(self._scale_indices[target])

    def select_scale(self, index: int) -> Self:
        """Return the codebook of one scale, with the same target codes and class codes from 0."""
        return replace(self, scales=(self.scales[index],))

    def replace_classes(self, classes: Classes | None) -> Self:
        """Return a codebook of one scale with other `classes`."""
        (scale,) = self.scales
        return replace(self, scales=(scale._replace(classes=classes),))

    @cached_property
    def _scale_indices(self) -> Codes:
        indices = np.zeros(self.n_targets, np.uint32)
        for index, scale in enumerate(self.scales):
            indices[scale.targets] = index
        return indices


class Layout(NamedTuple):
    """The codes of the raters, targets and classes that index a target group's arrays."""

    raters: Codes
    targets: Codes
    classes: Codes
