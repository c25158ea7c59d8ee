"""Preconditioned L-BFGS for a smooth convex objective."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_HISTORY, _SHORTEST_HISTORY = 10, 2
_HISTORY_BYTES = 2**26  # A head of hundreds of classes remembers fewer steps.
_SUFFICIENT_DECREASE = 1e-4
_SHRINKS = 12


class Slope(NamedTuple):
    """A value and its gradient. `scaled` is that times a fixed estimate of the inverse Hessian."""

    value: float
    gradient: np.ndarray
    scaled: np.ndarray


def minimise(
    objective: Callable[[np.ndarray], Slope], start: np.ndarray, steps: int, tolerance: float
) -> np.ndarray:
    """Descend from `start` until a step promises less than `tolerance` of the value."""
    point = start
    value, gradient, scaled = objective(point)
    kept = min(max(_HISTORY_BYTES // (3 * start.nbytes), _SHORTEST_HISTORY), _HISTORY)
    # Each entry: a move, the gradient's change, that change preconditioned, and their curvature.
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = deque(maxlen=kept)
    for _ in range(steps):
        remainder, direction, shares = gradient.copy(), scaled.copy(), []
        for move, change, scaled_change, curvature in reversed(history):
            shares.append(float(np.vdot(move, remainder)) / curvature)
            remainder -= shares[-1] * change
            direction -= shares[-1] * scaled_change
        if history:
            _, change, scaled_change, curvature = history[-1]
            direction *= curvature / float(np.vdot(change, scaled_change))
        for (move, change, _, curvature), share in zip(history, reversed(shares), strict=True):
            direction += (share - float(np.vdot(change, direction)) / curvature) * move
        promised = float(np.vdot(gradient, direction))
        if not promised > (tolerance * value if history else 0):
            break

        length = 1.0
        for _ in range(_SHRINKS):
            trial = point - length * direction
            trial_value, trial_gradient, trial_scaled = objective(trial)
            if trial_value <= value - _SUFFICIENT_DECREASE * length * promised:
                break
            # The minimum of the parabola through both values and the first slope.
            excess = trial_value - value + length * promised
            length *= min(max(0.05, length * promised / (2 * excess)), 0.5)
        else:
            break  # Rounding now hides any further decrease.
        move, change, scaled_change = (
            trial - point,
            trial_gradient - gradient,
            trial_scaled - scaled,
        )
        curvature = float(np.vdot(move, change))
        if curvature > 0 and np.vdot(change, scaled_change) > 0:
            history.append((move, change, scaled_change, curvature))
        point, value, gradient, scaled = trial, trial_value, trial_gradient, trial_scaled
    return point
