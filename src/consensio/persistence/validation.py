"""Check that a model's shapes and indices are consistent, because kernels have no bounds checks."""

from typing import Any

import numpy as np

from consensio.core.arrays import Codes
from consensio.core.kinds import Kind
from consensio.data.codebook import Codebook, Layout
from consensio.data.state import ModelState
from consensio.persistence.schema import CATEGORICAL_RECORDS, RECORD_NAMES, RECORDS
from consensio.persistence.schema.record_type import AxisLengths, is_increasing_below


def validate_model(model: ModelState) -> None:
    """Raise a ValueError that describes the first inconsistency in `model`."""
    codebook = model.codebook
    _validate_codebook(codebook)
    targets = sorted(target for layout in model.layouts for target in layout.targets)
    if targets != [*range(codebook.n_targets)]:
        raise ValueError("its target groups do not partition its targets")
    for layout, record in zip(model.layouts, model.models, strict=True):
        _validate_layout(layout, codebook)
        n_raters, n_targets, n_classes = map(len, layout)
        if (RECORD_NAMES[type(record)] in CATEGORICAL_RECORDS) != (n_classes > 0):
            raise ValueError("its parameters are for another kind of label")
        _validate_record(record, AxisLengths(n_raters, n_targets, n_classes, n_classes - 1))


def _validate_codebook(codebook: Codebook) -> None:
    for kind, classes, targets in codebook.scales:
        if (classes is None) != (kind is Kind.CONTINUOUS):
            raise ValueError(f"its classes do not match the kind {kind}")
        if not len(targets) or not is_increasing_below(targets, codebook.n_targets):
            raise ValueError("the targets of a kind are not in its codebook")
    class_values = [scale.classes.values for scale in codebook.scales if scale.classes is not None]
    for values in codebook.raters.drop_nulls(), codebook.targets, *class_values:
        if values is not None and (values.n_unique() < len(values) or values.has_nulls()):
            raise ValueError("a rater, target or class is null or duplicated")
    if codebook.n_targets == 0:
        raise ValueError("it has no targets")
    if sorted(t for scale in codebook.scales for t in scale.targets) != [
        *range(codebook.n_targets)
    ]:
        raise ValueError("its kinds do not partition its targets")


def _validate_layout(layout: Layout, codebook: Codebook) -> None:
    def validate_axis(axis: str, codes: Codes, allowed: Any) -> None:
        if (
            codes.ndim != 1
            or not (np.isin(codes, allowed).all() and (codes[1:] > codes[:-1]).all())
            or (len(codes) > 0) != (axis != "classes" or len(allowed) > 0)
        ):
            raise ValueError(f"the {axis} of a target group are not in its codebook")

    validate_axis("raters", layout.raters, np.arange(len(codebook.raters)))
    validate_axis("targets", layout.targets, np.arange(codebook.n_targets))
    index = codebook.get_scale_index(layout.targets[0])
    scale, offset = codebook.scales[index], codebook.class_offsets[index]
    validate_axis("targets", layout.targets, scale.targets)
    validate_axis("classes", layout.classes, offset + np.arange(len(scale.classes or ())))


def _validate_record(record: Any, sizes: AxisLengths) -> None:
    name, axis_lengths = RECORD_NAMES[type(record)], sizes._asdict()
    for key, field in RECORDS[name].fields.items():
        value = getattr(record, field.attribute)
        if type(value) in RECORD_NAMES or type(value) is tuple:
            for child in value if type(value) is tuple else [value]:
                _validate_record(child, sizes)
        elif isinstance(value, np.ndarray):
            axes = field.axes.split()
            expected_shape = tuple(map(axis_lengths.setdefault, axes, value.shape))
            if value.ndim != len(axes) or value.shape != expected_shape:
                raise ValueError(f"{name}.{key} has the wrong shape")
        if isinstance(value, float | np.ndarray):
            is_allowed = np.isfinite(value) | np.isin(value, field.infinities)
            if not is_allowed.all():
                raise ValueError(f"{name}.{key} has a value that is not finite")
    if not RECORDS[name].is_valid(record, sizes):
        raise ValueError(f"the fields of its {name} record are inconsistent")
