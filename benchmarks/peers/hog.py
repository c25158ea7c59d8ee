"""Histograms of oriented gradients (Dalal and Triggs) under an SVM."""

import numpy as np
import torch
from skimage.feature import hog

from patchpool.threads import run_in_threads
from peers.base import Estimator, FixedFeaturePeer
from peers.heads import GaussianSvm
from peers.tensors import as_tensor, working_size

CELLS_PER_SIDE = 4  # Against 2 and 8, the best mean accuracy on validation images.


def describe(image: np.ndarray) -> np.ndarray:
    """Return the descriptor of one square (3, H, W) image."""
    side = image.shape[-1] // CELLS_PER_SIDE
    return hog(image, pixels_per_cell=(side, side), cells_per_block=(2, 2), channel_axis=0)


class HogSvm(FixedFeaturePeer):
    """Uses as many threads as PyTorch has, like the other peers."""

    name = "HOG + SVM"

    def extract(self, images: np.ndarray) -> np.ndarray:
        resized = as_tensor(images, working_size(images)).numpy()
        return np.array(run_in_threads(describe, resized, torch.get_num_threads()), np.float32)

    def new_head(self, regression: bool) -> Estimator:
        return GaussianSvm(regression)
