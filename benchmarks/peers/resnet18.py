"""A linear head on the features of a ResNet-18 that was trained on ImageNet."""

from collections import OrderedDict

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from peers.base import Estimator, FixedFeaturePeer
from peers.heads import ridge_head
from peers.precision import faster_type
from peers.residual import BasicBlock, fold_batch_norms
from peers.tensors import map_batches, standardise

CHECKPOINT = "timm/resnet18.a1_in1k"
BATCH_PIXELS = 4 * 224 * 224  # Larger batches overflow the cache, and are slower.


def load_backbone() -> nn.Module:
    """Return the pretrained network without its classifier."""
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        bn1=nn.BatchNorm2d(64),
        # The two commute, and pooling first leaves a quarter as much to rectify.
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
        relu=nn.ReLU(inplace=True),
        layer1=nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64)),
        layer2=nn.Sequential(BasicBlock(64, 128), BasicBlock(128, 128)),
        layer3=nn.Sequential(BasicBlock(128, 256), BasicBlock(256, 256)),
        layer4=nn.Sequential(BasicBlock(256, 512), BasicBlock(512, 512)),
        average=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
    )
    backbone = nn.Sequential(layers)
    weights = load_file(hf_hub_download(CHECKPOINT, "model.safetensors"))
    backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
    return backbone.to(memory_format=torch.channels_last)


class ResNet18Features(FixedFeaturePeer):
    """Resizes each image to `size`×`size` and takes the 512 pooled features."""

    def __init__(self, regression: bool = False, size: int = 224) -> None:
        super().__init__(regression)
        self.name = f"ResNet-18, {size} px"
        self.size = size
        backbone = load_backbone()
        fold_batch_norms(backbone)
        self.dtype = faster_type(backbone)
        self.backbone = backbone.to(self.dtype)

    def extract(self, images: np.ndarray) -> np.ndarray:
        return map_batches(self._describe, images, max(1, BATCH_PIXELS // self.size**2), self.size)

    def new_head(self, regression: bool) -> Estimator:
        return ridge_head(regression)

    def _describe(self, batch: torch.Tensor) -> torch.Tensor:
        return self.backbone(standardise(batch).to(self.dtype)).float()
