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


class DinoV2Features(FixedFeaturePeer):
    """Resizes each image to 224×224, and joins the class token to the mean of the others."""

    name = "DINOv2-small"

    def __init__(self, regression: bool = False) -> None:
        super().__init__(regression)
        backbone = AutoModel.from_pretrained(CHECKPOINT).eval()
        # The position embeddings would otherwise be resized again for every batch.
        embeddings, patches = backbone.embeddings, (SIZE // backbone.config.patch_size) ** 2
        tokens = torch.empty(1, patches + 1, backbone.config.hidden_size)
        resized = embeddings.interpolate_pos_encoding(tokens, SIZE, SIZE)
        embeddings.position_embeddings = torch.nn.Parameter(resized.detach())
        self.dtype = faster_type(backbone)
        self.backbone = backbone.to(self.dtype)

    def extract(self, images: np.ndarray) -> np.ndarray:
        return map_batches(self._describe, images, BATCH, SIZE)

    def new_head(self, regression: bool) -> Estimator:
        return ridge_head(regression)

    def _describe(self, batch: torch.Tensor) -> torch.Tensor:
        tokens = self.backbone(standardise(batch).to(self.dtype)).last_hidden_state.float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
