"""Score tables over (truth, label) that are linear in penalized parameters.

Arrays have one row per rater or unit, which holds a flattened table or its parameters.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio.core.arrays import Floats
from consensio.numerics.conjugate_gradients import solve_systems

_SOLVER_ITERATION_COUNT = 12
_CHUNK_CELL_COUNT = 1 << 15


@dataclass(frozen=True)
class TableForm:
    """A parameterization with one parameter per cell, or four per ordinal threshold.

    The four correspond to whether the truth and the label are above the threshold. A cell's score
    sums the applicable parameter of each threshold.
    """

    n_classes: int
    ordinal: bool
    features: Floats  # (parameters, cells) of 0 and 1; empty unless ordinal

    @classmethod
    def from_classes(cls, n_classes: int, is_ordered: bool) -> Self:
        if not is_ordered or n_classes < 3:  # With one threshold the two forms are the same.
            return cls(n_classes, False, np.empty((0, 0)))
        is_above = np.arange(n_classes) > np.arange(n_classes - 1)[:, None]
        indicators = np.stack([~is_above, is_above], axis=1).astype(float)
        features = np.einsum("sac,sbk->sabck", indicators, indicators)
        return cls(n_classes, True, features.reshape(-1, n_classes**2))

    def create_parameters(self, n_rows: int) -> Floats:
        return np.zeros((n_rows, len(self.features) if self.ordinal else self.n_classes**2))

    def split_rows(self, n_rows: int) -> list[slice]:
        """Split the rows into chunks whose tables fit in the CPU cache."""
        chunk_size = max(_CHUNK_CELL_COUNT // self.n_classes**2, 16)
        return [slice(start, start + chunk_size) for start in range(0, n_rows, chunk_size)]

    def compute_scores(self, parameters: Floats) -> Floats:
        """Map (rows, parameters) to (rows, cells)."""
        return parameters @ self.features if self.ordinal else parameters

    def sum_by_parameter(self, cells: Floats) -> Floats:
        """Map (rows, cells) to (rows, parameters), by summing the cells of each parameter."""
        return cells @ self.features.T if self.ordinal else cells

    def take_newton_step(
        self,
        parameters: Floats,
        observed: Floats,
        expected: Floats,
        penalty: float,
        *,
        use_solver: bool,
    ) -> Floats:
        """Take a damped Newton step on each row's penalized log likelihood.

        The larger of the (rows, cells) counts `observed` and `expected` approximates the curvature,
        so a free cell's step is shorter than iterative scaling's log(observed / expected).
        Thresholds share cells: `use_solver` solves their system; otherwise row sums bound it.
        """
        gradient = self.sum_by_parameter(observed - expected)
        gradient -= penalty * parameters
        curvature = np.maximum(observed, expected)
        # Operate in place, because the tables are large.
        row_sums = self.sum_by_parameter(curvature)
        row_sums *= self.n_classes - 1 if self.ordinal else 1
        row_sums += penalty
        if self.ordinal and use_solver:

            def multiply_by_hessian(step: Floats) -> Floats:
                return self.sum_by_parameter(curvature * self.compute_scores(step)) + penalty * step

            return parameters + solve_systems(
                multiply_by_hessian, gradient, row_sums, max_iter=_SOLVER_ITERATION_COUNT
            )
        gradient /= row_sums
        gradient += parameters
        return gradient
