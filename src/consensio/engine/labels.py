"""The input of a method: encoded labels in blocks, with the executor that maps over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from consensio.core.arrays import Integers
from consensio.engine.block import Block
from consensio.engine.executor import Executor, Partitioned

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of one target group. Every rater, target and unit has at least one."""

    blocks: Partitioned[Block]
    executor: Executor
    rater_sizes: Integers  # (raters,) label counts
    target_sizes: Integers  # (targets,) unit counts
    rater_names: Sequence[str]  # for parameters that users specify per rater
    n_classes: int  # 0 for continuous labels
    is_ordered: bool
    n_gold: int
    has_splits: bool = False

    @property
    def n_raters(self) -> int:
        return len(self.rater_sizes)

    @property
    def n_targets(self) -> int:
        return len(self.target_sizes)

    @property
    def n_labels(self) -> int:
        return int(self.rater_sizes.sum())

    @property
    def n_units(self) -> int:
        return int(self.target_sizes.sum())

    def map_blocks(self, function: Callable[..., T], *arguments: object) -> Partitioned[T]:
        """Return `function(block, *arguments)` for each block."""
        return self.executor.map_blocks(function, self.blocks, *arguments)

    def sum_blocks(self, function: Callable[..., T], *arguments: object) -> T:
        """Sum `function(block, *arguments)` over the blocks."""
        return self.executor.sum_blocks(function, self.blocks, *arguments)

    def update_blocks(
        self, function: Callable[..., tuple[Any, T]], state: Partitioned[Any], *arguments: object
    ) -> T:
        """Run `new_state, statistics = function(block, state, *arguments)`; sum the statistics."""
        return self.executor.update_blocks(function, state, self.blocks, state, *arguments)

    def expand_splits(self) -> Self:
        """Return the same votes, with a weighted label for each class of a split vote."""
        return self.transform_blocks(Block.expand_splits) if self.has_splits else self

    def transform_blocks(self, function: Callable[..., Block], *arguments: object) -> Self:
        """Return a copy in which each block is replaced by `function(block, *arguments)`."""
        return replace(self, blocks=self.map_blocks(function, *arguments))
