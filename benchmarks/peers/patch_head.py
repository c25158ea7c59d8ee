"""A linear head on DINOv2's patches, whose scores are interpolated to every pixel."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from peers.dinov2 import load_backbone, patch_grid, tokens_of
from peers.segmenters import PIXELS, labelled_places

SIDE, IMAGES = 448, 40  # Each image is brought to the area of such a square.


class PatchHead:
    name = "DINOv2 head"

    def __init__(self) -> None:
        self.backbone = load_backbone()

    def _patches(self, image: np.ndarray) -> torch.Tensor:
        """Give (1, features, rows, columns)."""
        grid = patch_grid(self.backbone, np.array(image.shape[:2]), SIDE)
        pixels = torch.tensor(image).permute(2, 0, 1)[None].expand(1, 3, -1, -1).float()
        size = [self.backbone.config.patch_size * side for side in grid]
        pixels = functional.interpolate(pixels, size, mode="bilinear", antialias=True)
        return tokens_of(self.backbone, pixels)[0, 1:].T.reshape(1, -1, *grid)

    @torch.inference_mode()
    def fit(self, images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> None:
        step, rows, labels = -(-len(images) // IMAGES), [], []
        images, masks = images[::step], masks[::step]
        for image, mask, own in zip(images, masks, labelled_places(masks, PIXELS), strict=True):
            places = (np.c_[np.unravel_index(own, mask.shape)] + 0.5) / mask.shape * 2 - 1
            grid = torch.tensor(places[None, None, :, ::-1].astype(np.float32))
            found = functional.grid_sample(self._patches(image), grid, "bilinear", "border", False)
            rows.append(found[0, :, 0].T.numpy())
            labels.append(mask.ravel()[own])
        self.head = LogisticRegression(C=0.01, max_iter=200)
        self.head.fit(np.vstack(rows), np.concatenate(labels))

    @torch.inference_mode()
    def predict(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        found = []
        for image in images:
            patches = self._patches(image)[0]
            scores = self.head.decision_function(patches.flatten(1).T.numpy())
            scores = np.c_[0 * scores, scores] if scores.ndim == 1 else scores
            maps = torch.tensor(scores.T.reshape(1, -1, *patches.shape[1:]))
            maps = functional.interpolate(maps, image.shape[:2], mode="bilinear")
            found.append(self.head.classes_[maps[0].numpy().argmax(axis=0)])
        return found
