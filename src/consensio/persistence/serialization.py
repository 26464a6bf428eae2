"""Convert a fitted model to and from a JSON document and the arrays that it references."""

import math
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec
import numpy as np
import polars as pl

from consensio import methods
from consensio.core.arrays import Codes, Floats, Integers, Mask
from consensio.core.errors import InputError
from consensio.core.formatting import format_value
from consensio.core.kinds import Kind
from consensio.data.classes import Classes
from consensio.data.codebook import Codebook, Layout, Scale
from consensio.data.state import ModelState
from consensio.engine.method import Method, Model
from consensio.persistence.archive import Arrays
from consensio.persistence.schema import RECORD_NAMES, RECORDS
from consensio.persistence.series import StoredSeries

ARRAY_DTYPES: dict[Any, type] = {
    Floats: np.float64,
    Integers: np.int64,
    Codes: np.uint32,
    Mask: np.bool_,
}
_SCALAR_TYPES = bool, int, float, str
_NON_FINITE_STRINGS = "inf", "-inf", "nan"  # JSON has no numbers for these.


class UnsupportedFormatError(Exception):
    """The file uses a format, method, parameter or record type that this release lacks."""


class _StoredClasses(msgspec.Struct, forbid_unknown_fields=True):
    values: StoredSeries
    keep_case: bool
    fixed: bool


class _StoredScale(msgspec.Struct, forbid_unknown_fields=True):
    kind: Kind
    classes: _StoredClasses | None
    targets: list[int]

    @classmethod
    def from_scale(cls, scale: Scale) -> "_StoredScale":
        stored = None
        if (classes := scale.classes) is not None:
            values = StoredSeries.from_series(classes.values)
            stored = _StoredClasses(values, classes.keep_case, classes.is_fixed)
        return cls(scale.kind, stored, scale.targets.tolist())

    def to_scale(self) -> Scale:
        classes = None
        if (stored := self.classes) is not None:
            classes = Classes(stored.values.to_series(), stored.keep_case, stored.fixed)
        if not all(0 <= target < 2**32 for target in self.targets):
            raise ValueError("a target code is out of range")
        return Scale(self.kind, classes, np.array(self.targets, np.uint32))


class _StoredGroup(msgspec.Struct, forbid_unknown_fields=True):
    layout: tuple[str, str, str]  # array names of the rater, target and class codes
    model: dict[str, Any]


class Document(msgspec.Struct, forbid_unknown_fields=True):
    """The field names of these structs are stored keys, unless `name` overrides them."""

    method: str
    parameters: dict[str, Any]
    raters: StoredSeries
    targets: StoredSeries | None
    scales: list[_StoredScale] = msgspec.field(name="kinds")
    groups: list[_StoredGroup] = msgspec.field(name="scales")
    splits_votes: bool


def serialize_model(model: ModelState) -> tuple[Document, Arrays]:
    method, codebook = model.method, model.codebook
    if methods.REGISTRY.get(method.name) is not type(method):
        raise InputError(f"Only built-in methods can be saved, not {type(method).__name__}.")
    arrays: Arrays = {}
    groups = []
    for index, (layout, record) in enumerate(zip(model.layouts, model.models, strict=True)):
        raters, targets, codes = (
            _store_value(values, Codes, f"{index}/{axis}", arrays)
            for axis, values in zip(("raters", "targets", "classes"), layout, strict=True)
        )
        stored = _store_value(record, Model, f"{index}/model", arrays)
        groups.append(_StoredGroup((raters, targets, codes), stored))
    document = Document(
        method.name,
        {name: getattr(method, name) for name in method.get_parameter_specs()},
        StoredSeries.from_series(codebook.raters),
        None if codebook.targets is None else StoredSeries.from_series(codebook.targets),
        [*map(_StoredScale.from_scale, codebook.scales)],
        groups,
        model.splits_votes,
    )
    return document, arrays


def deserialize_model(document: Document, arrays: Arrays) -> ModelState:
    """Check the type of every value. `validate_model` checks shapes and index ranges."""
    targets = document.targets
    codebook = Codebook(
        pl.Series(dtype=pl.String),
        document.raters.to_series(),
        None if targets is None else targets.to_series(),
        tuple(scale.to_scale() for scale in document.scales),
    )
    layouts = tuple(
        Layout(*(_restore_value(name, Codes, arrays) for name in group.layout))
        for group in document.groups
    )
    models = tuple(_restore_value(group.model, Model, arrays) for group in document.groups)
    return ModelState(_restore_method(document), codebook, layouts, models, document.splits_votes)


def unwrap_optional(annotation: Any) -> Any:
    """Return X for the annotation X | None."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return reduce(or_, (member for member in get_args(annotation) if member is not NoneType))


def _restore_method(document: Document) -> Method:
    if document.method not in methods.REGISTRY:
        raise UnsupportedFormatError(f"the method {format_value(document.method)}")
    method = methods.REGISTRY[document.method]
    for name in document.parameters:
        if name not in method.get_parameter_specs():
            raise UnsupportedFormatError(f"the parameter {format_value(name)} of {method.name}")
    return method(**document.parameters)


def _store_value(value: Any, annotation: Any, path: str, arrays: Arrays) -> Any:
    if value is None:
        return None
    expected = unwrap_optional(annotation)
    if expected in ARRAY_DTYPES:
        arrays[f"{path}.npy"] = value.astype(ARRAY_DTYPES[expected], casting="safe", copy=False)
        return f"{path}.npy"
    if expected in _SCALAR_TYPES:
        value = expected(value)
        return str(value) if expected is float and not math.isfinite(value) else value
    if get_origin(expected) is tuple:
        element_type = get_args(expected)[0]
        return [
            _store_value(element, element_type, f"{path}/{index}", arrays)
            for index, element in enumerate(value)
        ]
    name = RECORD_NAMES[type(value)]
    annotations = RECORDS[name].annotations
    fields = {
        key: _store_value(
            getattr(value, field.attribute), annotations[key], f"{path}/{key}", arrays
        )
        for key, field in RECORDS[name].fields.items()
    }
    return {"record": name, "fields": fields}


def _restore_value(stored: Any, annotation: Any, arrays: Arrays) -> Any:
    expected = unwrap_optional(annotation)
    if stored is None and NoneType in get_args(annotation):
        return None
    if expected in ARRAY_DTYPES:
        if stored not in arrays or arrays[stored].dtype != ARRAY_DTYPES[expected]:
            raise ValueError(f"the array {format_value(stored)} is missing or has the wrong dtype")
        return arrays.pop(stored)  # Single use bounds the work by the file size.
    if expected in _SCALAR_TYPES:
        return msgspec.convert(stored, expected, strict=stored not in _NON_FINITE_STRINGS)
    if get_origin(expected) is tuple:
        return tuple(_restore_value(element, get_args(expected)[0], arrays) for element in stored)
    name, fields = stored["record"], stored["fields"]
    if name not in RECORDS:
        raise UnsupportedFormatError(f"the record type {format_value(name)}")
    record_type = RECORDS[name]
    if not issubclass(record_type.cls, expected) or fields.keys() != record_type.fields.keys():
        raise ValueError(f"its {name} record has an unexpected position or fields")
    return record_type.cls(
        **{
            field.attribute: _restore_value(fields[key], record_type.annotations[key], arrays)
            for key, field in record_type.fields.items()
        }
    )
