"""One `LabelType` for each kind of label."""

import polars as pl

from consensio.core.kinds import Kind
from consensio.label_types.base import LabelType
from consensio.label_types.categorical import Categorical
from consensio.label_types.continuous import Continuous

__all__ = ["Categorical", "Continuous", "LabelType", "create_label_type"]


def create_label_type(kind: Kind, classes: pl.Series | None) -> LabelType:
    """Return the label type of a target group. `classes` is None for continuous labels."""
    return Continuous() if classes is None else Categorical(kind, classes)
