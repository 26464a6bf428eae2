"""Limited-memory BFGS ascent, one iteration at a time, so that the fitting loop can drive it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from consensio.core.arrays import Floats

Objective = Callable[[Floats], tuple[float, Floats]]  # returns the value and the gradient

_MEMORY_SIZE = 8
_MAX_HALVING_COUNT = 20
_ARMIJO_FACTOR = 1e-4
_MAX_STEP_SIZE = 1.0  # per coordinate


class LbfgsState(NamedTuple):
    point: Floats
    value: float
    gradient: Floats
    memory: tuple[tuple[Floats, Floats], ...] = ()  # (step, gradient decrease) pairs

    @classmethod
    def from_point(cls, objective: Objective, point: Floats) -> Self:
        return cls(point, *objective(point))


def take_lbfgs_step(
    objective: Objective, scale: Floats, state: LbfgsState
) -> tuple[LbfgsState, float]:
    """Take one step that never lowers `objective`, and return the new state and its value.

    `scale` estimates the inverse curvature of each coordinate.
    """
    step = _compute_direction(state, scale)
    step *= _MAX_STEP_SIZE / max(np.abs(step).max(), _MAX_STEP_SIZE)
    for _ in range(_MAX_HALVING_COUNT):
        candidate = LbfgsState.from_point(objective, state.point + step)
        if candidate.value >= state.value + _ARMIJO_FACTOR * _compute_dot(step, state.gradient):
            decrease = state.gradient - candidate.gradient
            has_curvature = _compute_dot(step, decrease) > 1e-14
            memory = (
                (*state.memory, (step, decrease))[-_MEMORY_SIZE:] if has_curvature else state.memory
            )
            return candidate._replace(memory=memory), candidate.value
        step = step / 2
    return state._replace(memory=()), state.value


def _compute_direction(state: LbfgsState, scale: Floats) -> Floats:
    """Multiply the gradient by the inverse curvature, with the two-loop recursion."""
    direction, coefficients = state.gradient.copy(), []
    for step, decrease in reversed(state.memory):
        coefficients.append(_compute_dot(step, direction) / _compute_dot(step, decrease))
        direction -= coefficients[-1] * decrease
    direction *= scale
    if state.memory:
        step, decrease = state.memory[-1]
        direction *= _compute_dot(step, decrease) / _compute_dot(decrease, scale * decrease)
    for (step, decrease), coefficient in zip(state.memory, reversed(coefficients), strict=True):
        direction += (
            coefficient - _compute_dot(decrease, direction) / _compute_dot(step, decrease)
        ) * step
    return direction


def _compute_dot(left: Floats, right: Floats) -> float:
    """Avoid BLAS, whose rounding depends on its thread count."""
    return float(np.sum(left * right))
