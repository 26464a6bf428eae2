"""The declaration of a stored record: its keys, array axes and validation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_type_hints

import numpy as np
from numpy.typing import NDArray

NEGATIVE_INFINITY, POSITIVE_INFINITY = (-np.inf,), (np.inf,)


class AxisLengths(NamedTuple):
    """The axis lengths that all records of one target group share."""

    raters: int
    targets: int
    classes: int
    steps: int  # boundaries between adjacent classes
    two: int = 2
    three: int = 3


class Field(NamedTuple):
    """The attribute that a stored key maps to, and the names of its axes if it is an array.

    An axis that is not in `AxisLengths` must have one length within the record.
    """

    attribute: str
    axes: str = ""
    infinities: tuple[float, ...] = ()  # the only non-finite values that it may hold


@dataclass(frozen=True)
class RecordType:
    """`fields` is keyed by the stored keys, so renaming an attribute does not change the format.

    `is_valid` checks what axes cannot express: index ranges, and sizes derived from other fields.
    """

    cls: type
    fields: Mapping[str, Field]
    is_valid: Callable[[Any, AxisLengths], bool] = lambda record, sizes: True

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """The type annotation of each stored key."""
        hints = get_type_hints(self.cls)
        return {key: hints[field.attribute] for key, field in self.fields.items()}


def is_in_range(indices: NDArray[Any], start: int, stop: int) -> bool:
    """Return whether all `indices` are in [start, stop)."""
    return bool(np.all((start <= indices) & (indices < stop)))


def is_increasing_below(indices: NDArray[Any], stop: int) -> bool:
    """Return whether `indices` are strictly increasing and in [0, stop)."""
    return is_in_range(indices, 0, stop) and bool(np.all(indices[1:] > indices[:-1]))
