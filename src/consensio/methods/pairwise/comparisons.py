"""Integer-coded pairwise comparisons."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from consensio.core.arrays import Codes, Floats

LEFT, TIE, RIGHT = 1, 0, -1
_MIN_BLOCK_SIZE, _MAX_BLOCK_COUNT = 50_000, 8


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Each array has one row for each comparison."""

    n_candidates: int
    n_raters: int  # 1 if the input has no raters
    left: Codes
    right: Codes
    outcome: NDArray[np.int8]  # LEFT, TIE or RIGHT
    rater: Codes
    weight: Floats  # 1, or less for the pairs of one ranking
    controls: Floats  # (comparisons, covariates) left minus right, divided by its root mean square
    item: Codes | None  # the prompt or ballot, within which comparisons are dependent
    has_sides: bool  # False if the order of a pair is not the order of presentation

    def split_blocks(self) -> list[Self]:
        """Return row ranges, whose boundaries depend only on the number of rows."""
        count = min(len(self.left) // _MIN_BLOCK_SIZE + 1, _MAX_BLOCK_COUNT)
        names = "left", "right", "outcome", "rater", "weight", "controls"
        columns = zip(*(np.array_split(getattr(self, name), count) for name in names), strict=True)
        return [replace(self, item=None, **dict(zip(names, part, strict=True))) for part in columns]

    def count_outcomes(self) -> Floats:
        """Return the (raters, 3) weighted counts of right wins, ties and left wins."""
        cells = 3 * self.rater.astype(np.int64) + self.outcome + 1
        return np.asarray(np.bincount(cells, self.weight, 3 * self.n_raters), float).reshape(-1, 3)
