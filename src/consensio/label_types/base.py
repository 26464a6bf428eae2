"""The interface behind which all behaviour that depends on the kind of label lies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import polars as pl
from numpy.typing import NDArray

from consensio.core.arrays import Integers
from consensio.core.kinds import Kind
from consensio.engine.block import Block
from consensio.engine.labels import Labels

Columns = dict[str, NDArray[Any]]
# Applies a function to each partition of an item table, and returns the results.
ItemMapper = Callable[[Callable[[pl.DataFrame], Any]], list[Any]]


class LabelType(ABC):
    """How the posteriors of one target group become item columns, uncertainty and loss."""

    kind: Kind
    classes: pl.Series  # the value of each of the target group's class codes; may be empty
    uncertainty_column: ClassVar[str]  # the item column that reports the uncertainty to users
    uncertainty_threshold: ClassVar[float]  # on the scale of `compute_uncertainty`

    @property
    def has_classes(self) -> bool:
        return not self.classes.is_empty()

    @property
    def is_ordinal(self) -> bool:
        return self.kind is Kind.ORDINAL

    @abstractmethod
    def count_votes(self, labels: Labels) -> Integers:
        """Return the (classes,) label counts with which `build_item_columns` breaks ties."""

    @abstractmethod
    def build_item_columns(self, block: Block, posterior: Any, vote_counts: Integers) -> Columns:
        """Return (units,) columns, starting with the encoded "label". Gold overrides the fit."""

    @abstractmethod
    def decode_labels(self, labels: NDArray[Any]) -> pl.Series:
        """Convert encoded labels to the values of the input."""

    @abstractmethod
    def compute_uncertainty(self, items: pl.DataFrame) -> pl.Series:
        """Return a non-negative uncertainty for each row of an item table."""

    def is_uncertain(self, items: pl.DataFrame) -> pl.Series:
        """Return whether each row of an item table needs review."""
        return self.compute_uncertainty(items) > self.uncertainty_threshold

    @abstractmethod
    def describe_uncertainty(self, map_items: ItemMapper) -> str:
        """Return a clause such as "3 are uncertain" for a partitioned item table."""

    @abstractmethod
    def compute_loss(self, truth: pl.Expr) -> pl.Expr:
        """Return a unit's loss, from its probability rows if `has_classes`, else its item row."""


def format_uncertain_count(count: int) -> str:
    return "1 is uncertain" if count == 1 else f"{count:,} are uncertain"
