"""The nearest of DINOv2's patches in good images, after AnomalyDINO (Damm et al. 2025)."""

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from transformers import AutoModel

from peers.dinov2 import CHECKPOINT
from peers.precision import faster_type
from peers.tensors import standardise

SIDE, IMAGES, PATCHES, WORST = 336, 100, 40_000, 0.01


class NearestPatch:
    """Scores an image by the mean cosine distance of its worst patches. Images keep their shape."""

    name = "DINOv2"

    def __init__(self) -> None:
        backbone = AutoModel.from_pretrained(CHECKPOINT).eval()
        self.dtype, self.patch = faster_type(backbone), backbone.config.patch_size
        self.backbone = backbone.to(self.dtype)

    @torch.inference_mode()
    def _patches(self, image: np.ndarray) -> torch.Tensor:
        size = tuple(self.patch * side for side in self.grid[::-1])
        pixels = np.array(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
        batch = standardise(torch.from_numpy(pixels).permute(2, 0, 1)[None])
        tokens = self.backbone(batch.to(self.dtype)).last_hidden_state[0, 1:]
        return functional.normalize(tokens.float(), dim=1)

    def fit(self, images: list[np.ndarray]) -> None:
        sides, rng = (
            np.median([each.shape[:2] for each in images], axis=0),
            np.random.default_rng(0),
        )
        self.grid = np.rint(sides / sides.prod() ** 0.5 * SIDE / self.patch).astype(int).tolist()
        patches = torch.cat(
            [self._patches(images[at]) for at in rng.permutation(len(images))[:IMAGES]]
        )
        self.bank = patches[rng.permutation(len(patches))[:PATCHES]]

    @torch.inference_mode()
    def detect(self, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Give the scores, and the maps."""
        maps, bank = [], self.bank.to(self.dtype)
        for patches in map(self._patches, images):
            # The fast type finds the nearest, but is too coarse for the distance itself.
            nearest = (patches.to(self.dtype) @ bank.T).max(dim=1).indices
            maps.append(1 - (patches * self.bank[nearest]).sum(dim=1).numpy())
        worst = np.sort(maps, axis=1)[:, -round(WORST * len(maps[0])) :]
        return worst.mean(axis=1), np.reshape(maps, (-1, *self.grid))
