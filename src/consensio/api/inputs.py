"""The static types of the data that the public functions accept."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Protocol, TypeAlias

import polars as pl
from numpy.typing import NDArray
from typing_extensions import TypeVar


class Frame(Protocol):
    """A pandas or polars `DataFrame`, or a pyarrow `Table`."""

    @property
    def columns(self) -> Any: ...

    @property
    def shape(self) -> tuple[int, int]: ...


# The type of the result tables: that of an input frame, or else polars.
FrameT = TypeVar("FrameT", bound=Frame, default=pl.DataFrame)
# One kind, or a kind for each question: a mapping, or text such as "safe=nominal,score=continuous".
_OtherInput: TypeAlias = str | PathLike[str] | pl.LazyFrame | NDArray[Any]
LabelData: TypeAlias = FrameT | _OtherInput | Sequence[FrameT | _OtherInput]
