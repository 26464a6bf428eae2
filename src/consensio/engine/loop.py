"""The fitting loop that all methods share: stopping, history and progress callbacks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

Parameters = TypeVar("Parameters")


class Iteration(NamedTuple):
    """One completed iteration, as stored in `Result.history` and passed to the callback."""

    stage: str
    number: int  # from 1 in each stage
    limit: int  # the maximum iteration count
    objective: float  # per label; NaN if the stage has none


@dataclass
class Loop:
    """Runs the stages of one fit, and records their history and convergence."""

    seed: int = 0
    callback: Callable[[Iteration], object] | None = None
    history: list[Iteration] = field(default_factory=list)
    converged: bool = True

    def run(
        self,
        stage: str,
        step: Callable[[Parameters], tuple[Parameters, float]],
        start: Parameters,
        max_iter: int,
        tol: float | None = None,
    ) -> Parameters:
        """Repeat `parameters, objective = step(parameters)` and return the last parameters.

        The stage converges when the objective changes by less than `tol`, so 0 runs all `max_iter`
        iterations. Without `tol` the stage is a fixed schedule, with no convergence test.
        """
        parameters, previous = start, math.nan
        for number in range(1, max_iter + 1):
            parameters, objective = step(parameters)
            self._record_iteration(Iteration(stage, number, max_iter, float(objective)))
            if tol is not None and abs(objective - previous) < tol:
                return parameters
            previous = objective
        self.require_convergence(tol is None)
        return parameters

    def run_schedule(
        self,
        stage: str,
        step: Callable[[Parameters], tuple[Parameters, float]],
        start: Parameters,
        iteration_count: int,
        min_change: float,
    ) -> Parameters:
        """Run a fixed schedule, ending early once `step` returns a change below `min_change`."""
        parameters = start
        for number in range(1, iteration_count + 1):
            parameters, change = step(parameters)
            self._record_iteration(Iteration(stage, number, iteration_count, math.nan))
            if change < min_change:
                break
        return parameters

    def _record_iteration(self, iteration: Iteration) -> None:
        self.history.append(iteration)
        if self.callback is not None:
            self.callback(iteration)

    def require_convergence(self, converged: bool) -> None:
        """Mark the fit as not converged unless `converged`, such as a sampler's test, is true."""
        self.converged = self.converged and bool(converged)
