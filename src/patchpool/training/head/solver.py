"""Preconditioned L-BFGS for a smooth convex objective."""

from collections import deque
from collections.abc import Callable

import numpy as np

_HISTORY = 10
_SUFFICIENT_DECREASE = 1e-4
_SHRINKS = 12


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    steps: int,
    tolerance: float,
) -> np.ndarray:
    """Descend from `start` until a step promises less than `tolerance` of the value.

    `objective` returns the value and the gradient. `precondition` applies a fixed, positive
    definite estimate of the inverse Hessian, and is called once a step.
    """
    point = start
    value, gradient = objective(point)
    scaled = precondition(gradient)
    # Each entry: a move, the gradient's change, that change preconditioned, and their curvature.
    history: deque[tuple[np.ndarray, np.ndarray, np.ndarray, float]] = deque(maxlen=_HISTORY)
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
            trial_value, trial_gradient = objective(trial)
            if trial_value <= value - _SUFFICIENT_DECREASE * length * promised:
                break
            # The minimum of the parabola through both values and the first slope.
            excess = trial_value - value + length * promised
            length *= min(max(0.05, length * promised / (2 * excess)), 0.5)
        else:
            break  # Rounding now hides any further decrease.
        trial_scaled = precondition(trial_gradient)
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
