"""Random convolutional features (MOSAIKS, Rolf et al.) under ridge regression."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from peers.base import Estimator, FixedFeaturePeer
from peers.heads import ridge_head
from peers.tensors import as_tensor, map_batches, working_size

FILTERS = 512
PATCH_SIDE = 3  # As accurate as 5 on validation images, and cheaper.
BIAS = 1.0
WHITENING_PATCHES = 20_000
WHITENING_FLOOR = 1.0  # Added to the eigenvalues, on a 0–255 scale.
PATCHES_PER_PRODUCT = 1024  # Few enough for their responses to stay in cache.


def patches_of(pixels: torch.Tensor) -> np.ndarray:
    """View (N, 3, H, W) pixels as (N, rows, columns, side, side, 3) patches."""
    windows = sliding_window_view(pixels.numpy(), (PATCH_SIDE, PATCH_SIDE), axis=(2, 3))
    return np.moveaxis(windows, 1, -1)


class Mosaiks(FixedFeaturePeer):
    """Convolves with whitened training patches, rectifies both signs and averages each map."""

    name = "MOSAIKS + ridge"

    def prepare(self, images: np.ndarray) -> None:
        self.size_ = working_size(images)
        patches = patches_of(as_tensor(images, self.size_))
        places = np.random.default_rng(0).integers(patches.shape[:3], size=(WHITENING_PATCHES, 3))
        sample = patches[tuple(places.T)].reshape(WHITENING_PATCHES, -1)
        mean = sample.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(sample, rowvar=False))
        whitening = axes / np.sqrt(variances + WHITENING_FLOOR) @ axes.T
        atoms = (sample[:FILTERS] - mean) @ whitening
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True) + 1e-8
        self.mean_ = torch.from_numpy(mean).float()
        # Folded into the filters, whitening costs nothing per image.
        self.filters_ = torch.from_numpy(whitening @ atoms.T).float()

    def extract(self, images: np.ndarray) -> np.ndarray:
        means = map_batches(self._describe, images, batch_size=1, size=self.size_)
        return np.sqrt(means.clip(min=0))  # The root gains over a point in cross-validation.

    def new_head(self, regression: bool) -> Estimator:
        return ridge_head(regression)

    def _describe(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the means of relu(BIAS + r) and relu(BIAS − r) over one image's responses r."""
        patches = torch.from_numpy(patches_of(pixels).reshape(-1, len(self.mean_))) - self.mean_
        floored, capped = torch.zeros(2, FILTERS)
        for some in patches.split(PATCHES_PER_PRODUCT):
            responses = some @ self.filters_
            floored += responses.clamp(min=-BIAS).sum(dim=0)
            capped += responses.clamp_(max=BIAS).sum(dim=0)
        return BIAS + torch.cat([floored, -capped])[None] / len(patches)
