"""A linear head on the features of DINOv2-small."""

import numpy as np
import torch
from transformers import AutoModel

from peers.base import Estimator, FixedFeaturePeer
from peers.heads import ridge_head
from peers.precision import faster_type
from peers.tensors import map_batches, standardise

CHECKPOINT = "facebook/dinov2-small"
SIZE = 224
BATCH = 4


def load_backbone(fixed_side: int | None = None) -> torch.nn.Module:
    """Load DINOv2-small in this machine's faster type, for images of any size or of one square."""
    backbone = AutoModel.from_pretrained(CHECKPOINT).eval()
    if fixed_side:  # The position embeddings would otherwise be resized again for every batch.
        embeddings, patches = backbone.embeddings, (fixed_side // backbone.config.patch_size) ** 2
        tokens = torch.empty(1, patches + 1, backbone.config.hidden_size)
        resized = embeddings.interpolate_pos_encoding(tokens, fixed_side, fixed_side)
        embeddings.position_embeddings = torch.nn.Parameter(resized.detach())
    return backbone.to(faster_type(backbone))


def tokens_of(backbone: torch.nn.Module, batch: torch.Tensor) -> torch.Tensor:
    """Give each image's class token, and then its patches' tokens, as float32."""
    return backbone(standardise(batch).to(backbone.dtype)).last_hidden_state.float()


def patch_grid(backbone: torch.nn.Module, sides: np.ndarray, side: int) -> list[int]:
    """Count the patches along an image's `sides`, once it has the area of a square of `side`."""
    patches = sides / sides.prod() ** 0.5 * side / backbone.config.patch_size
    return np.rint(patches).astype(int).tolist()


class DinoV2Features(FixedFeaturePeer):
    """Resizes each image to 224×224, and joins the class token to the mean of the others."""

    name = "DINOv2-small"

    def __init__(self, regression: bool = False) -> None:
        super().__init__(regression)
        self.backbone = load_backbone(SIZE)

    def extract(self, images: np.ndarray) -> np.ndarray:
        return map_batches(self._describe, images, BATCH, SIZE)

    def new_head(self, regression: bool) -> Estimator:
        return ridge_head(regression)

    def _describe(self, batch: torch.Tensor) -> torch.Tensor:
        tokens = tokens_of(self.backbone, batch)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
