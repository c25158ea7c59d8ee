"""Choosing a head's prototypes, and fitting their weights as those of further features.

The units' answers are whitened by their own Gram matrix (Nyström's method), so the usual penalty
on their weights is that of a Gaussian kernel.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from patchpool.batchnorm import BatchNorm
from patchpool.eigen import leading_axes
from patchpool.model.head import Head
from patchpool.model.prototypes import Prototypes
from patchpool.training import presets

_JITTER = 1e-3
_AXES_PER_IMAGE = 0.8


@dataclass(frozen=True, eq=False)
class PrototypeFeatures:
    """Units with no weights yet, on features that `affine` standardises.

    Their whitened answers lie from −1 to 1, and 1 is added so that they pack as other features do.
    """

    units: Prototypes
    affine: tuple[np.ndarray, np.ndarray]
    whitening: np.ndarray

    def __call__(self, pooled: np.ndarray) -> np.ndarray:
        """From features (features, n) to further features (units, n)."""
        return 1 + self.whitening @ self.units.answers(pooled.T, *self.affine).T

    def fold_into(self, head: Head) -> Head:
        """Turn a head's weights on these features, which come last, into its prototypes."""
        count, units = len(self.affine[0]), self.units
        norm = BatchNorm(count, eps=head.norm.eps).eval()
        norm.moving_mean, norm.moving_variance = (
            head.norm.moving_mean[:count],
            head.norm.moving_variance[:count],
        )
        scale, shift = (part[count:] for part in head.affine)
        weights = head.weights[count:] * scale[:, None]
        bias = head.bias + shift @ head.weights[count:] + weights.sum(axis=0)
        # The head's own statistics take over from the panel's, which moves the origin.
        origin = units.points(norm.moving_mean[None], *self.affine)
        units = replace(
            units,
            gains=(units.gains * (self.affine[0] / norm.affine()[0])[units.inputs]).astype(
                np.float32
            ),
            centres=(units.centres - origin).astype(np.float16),
            weights=(self.whitening.T @ weights).astype(np.float32),
        )
        prior_scales = None if head.prior_scales is None else head.prior_scales[:count]
        return replace(
            head,
            norm=norm,
            weights=head.weights[:count],
            bias=bias,
            prior_scales=prior_scales,
            prototypes=units,
        )


def choose_prototypes(
    values: np.ndarray,
    prior_scales: np.ndarray,
    affine: tuple[np.ndarray, np.ndarray],
    most: int,
    most_axes: int,
) -> tuple[PrototypeFeatures, np.ndarray]:
    """Make up to `most` images the prototypes. Also give every image's features (units, images).

    `values` (features, images) are standardised by `affine`, and multiplied by `prior_scales`.
    """
    inputs = np.sort(np.argsort(-prior_scales, kind="stable")[: presets.PROTOTYPE_INPUTS])
    values, count = values[inputs], values.shape[1]
    rank = max(min(most_axes, int(count * _AXES_PER_IMAGE), len(inputs)), 1)
    variances, vectors = leading_axes(values.T @ values, rank)
    variances = variances + 1e-6 * variances.max() + 1e-12
    axes = values @ (vectors / np.sqrt(variances))
    steps = np.abs(axes).max(axis=1) / 127 + np.float32(1e-20)
    axes = np.rint(axes / steps[:, None]).astype(np.int8)
    steps *= np.sqrt(presets.PROTOTYPE_WIDTH * count / variances.sum())
    points = values.T @ (steps[:, None] * axes)
    centres = points[np.unique(np.arange(most) * count // most)].astype(np.float16)
    gains = (steps * prior_scales[inputs]).astype(np.float32)
    units = Prototypes(inputs.astype(np.int32), gains, axes, centres, np.empty(0))
    own = np.exp(-units.squared_distances(centres.astype(np.float64)))
    factor = cholesky(own + _JITTER * np.eye(len(own)), lower=True)
    whitening = solve_triangular(factor, np.eye(len(own)), lower=True).astype(np.float32)
    features = 1 + whitening @ np.exp(-units.squared_distances(points).clip(0, 60)).T
    return PrototypeFeatures(units, affine, whitening), features
