"""The one trainer of small networks: batch norm on the way in, and steps of Muon and AdamW.

Muon (Jordan et al. 2024) makes each layer's step orthogonal, so that rare directions are learned as
quickly as common ones. Biases and the last layer's weights take AdamW's steps.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.batchnorm.moments import Moments
from patchpool.stored import Arrays

_LEAST_SINGULAR = 0.01  # Of the largest. Weaker directions of a gradient are mostly noise.


@dataclass(frozen=True)
class Schedule:
    """The rate rises until `risen` of the `steps` are done, and holds until `held` of them are.

    It then falls to a share `last` of itself. The `momenta` are of the slopes and their squares.
    """

    steps: int
    rate: float
    decay: float
    risen: float = 0.03
    held: float = 0.5
    last: float = 0.01
    momenta: tuple[float, float] = (0.9, 0.99)

    def rate_at(self, step: int) -> float:
        """Give the rate of a step, counted from 1."""
        done = step / self.steps
        return self.rate * min(done / self.risen, 1, (1 - done) / (1 - self.held) + self.last)


def input_norm(rows: np.ndarray) -> np.ndarray:
    """Give the scale and the shift (2, channels) of a batch norm fitted to some rows."""
    return np.array(BatchNorm.from_moments(Moments.of(rows, threads=1)).affine(), np.float32)


def initial(shapes: dict[str, tuple[int, ...]], rng: np.random.Generator) -> Arrays:
    """Draw weights (..., units) that keep their inputs' variance. Biases start at zero."""
    return {
        name: rng.standard_normal(shape, np.float32)
        * np.float32((len(shape) > 1) / np.prod(shape[:-1]) ** 0.5)
        for name, shape in shapes.items()
    }


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    """Bring a matrix's singular values to about 1, and each column's length with them."""
    if len(matrix) < matrix.shape[1]:
        return _orthogonal(matrix.T).T * np.float32((matrix.shape[1] / len(matrix)) ** 0.5)
    matrix = matrix / (np.abs(matrix).max() + np.float32(1e-30))
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    roots = np.sqrt(values.clip(0) + (_LEAST_SINGULAR**2 * values[-1] + np.float32(1e-12)))
    return matrix @ ((vectors / roots) @ vectors.T)


class Descent:
    """Lowers a loss, a step at a time, by changing `values` in place.

    The `hidden` weights take Muon's steps. Weights that have a matrix among the `bases` are learned
    as its coefficients, which lets a layer learn on whitened inputs that are never computed.
    """

    def __init__(
        self, values: Arrays, schedule: Schedule, hidden: Collection[str], bases: Arrays
    ) -> None:
        self.values, self.schedule, self.hidden, self.bases = values, schedule, hidden, bases
        self.done = 0
        self._means = {name: np.zeros_like(own) for name, own in values.items()}
        self._squares = {name: np.zeros_like(own) for name, own in values.items()}

    @property
    def parameters(self) -> Arrays:
        """The network's weights and biases as they now stand. They change with the next step."""
        return self.values | {
            name: (basis @ self.values[name].reshape(len(basis), -1)).reshape(
                self.values[name].shape
            )
            for name, basis in self.bases.items()
        }

    def step(self, gradient_at: Callable[[Arrays, int], Arrays]) -> None:
        """Take one step, given the gradient of a batch's loss by the parameters and the step."""
        self.done += 1
        rate, (momentum, slower) = self.schedule.rate_at(self.done), self.schedule.momenta
        for name, slopes in gradient_at(self.parameters, self.done).items():
            own, mean, squares = self.values[name], self._means[name], self._squares[name]
            if (basis := self.bases.get(name)) is not None:
                slopes = (basis.T @ slopes.reshape(len(basis), -1)).reshape(own.shape)
            mean += (1 - momentum) * (slopes - mean)
            if name in self.hidden:
                ahead = mean + (1 - momentum) * (slopes - mean)
                change = _orthogonal(ahead.reshape(-1, own.shape[-1])).reshape(own.shape)
            else:
                squares += (1 - slower) * (np.square(slopes) - squares)
                root = np.sqrt(squares / (1 - slower**self.done)) + 1e-8
                change = mean / (1 - momentum**self.done) / root
            own -= rate * (change + self.schedule.decay * own)
