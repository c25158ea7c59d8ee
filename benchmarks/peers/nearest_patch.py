"""The nearest of DINOv2's patches in good images, after AnomalyDINO (Damm et al. 2025)."""

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from peers.dinov2 import load_backbone, patch_grid, tokens_of

SIDE, IMAGES, PATCHES, WORST = 336, 100, 40_000, 0.01


class NearestPatch:
    """Scores an image by the mean cosine distance of its worst patches. Images keep their shape."""

    name = "DINOv2"

    def __init__(self) -> None:
        self.backbone = load_backbone()

    @torch.inference_mode()
    def _patches(self, image: np.ndarray) -> torch.Tensor:
        size = tuple(self.backbone.config.patch_size * side for side in self.grid[::-1])
        pixels = np.array(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
        batch = torch.from_numpy(pixels).permute(2, 0, 1)[None]
        return functional.normalize(tokens_of(self.backbone, batch)[0, 1:], dim=1)

    def fit(self, images: list[np.ndarray]) -> None:
        sides, rng = (
            np.median([each.shape[:2] for each in images], axis=0),
            np.random.default_rng(0),
        )
        self.grid = patch_grid(self.backbone, sides, SIDE)
        patches = torch.cat(
            [self._patches(images[at]) for at in rng.permutation(len(images))[:IMAGES]]
        )
        self.bank = patches[rng.permutation(len(patches))[:PATCHES]]

    @torch.inference_mode()
    def detect(self, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Give the scores, and the maps."""
        maps, bank = [], self.bank.to(self.backbone.dtype)
        for patches in map(self._patches, images):
            # The fast type finds the nearest, but is too coarse for the distance itself.
            nearest = (patches.to(bank.dtype) @ bank.T).max(dim=1).indices
            maps.append(1 - (patches * self.bank[nearest]).sum(dim=1).numpy())
        worst = np.sort(maps, axis=1)[:, -round(WORST * len(maps[0])) :]
        return worst.mean(axis=1), np.reshape(maps, (-1, *self.grid))
