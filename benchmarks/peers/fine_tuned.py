"""A pretrained ResNet-18, fine-tuned whole, with flips, quarter turns and shifts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from peers.precision import faster_type
from peers.resnet18 import load_backbone
from peers.tensors import as_tensor, batches_of, map_batches, standardise

SIZE = 128
EPOCHS = 10
BATCH = 32
LEARNING_RATE = 1e-3
LARGEST_SHIFT = 8


def augmented(batch: torch.Tensor) -> torch.Tensor:
    """Flip, turn and shift each image at random."""
    padded = functional.pad(batch, [LARGEST_SHIFT] * 4, mode="reflect")
    images = []
    for image in padded:
        top, left = torch.randint(2 * LARGEST_SHIFT + 1, (2,)).tolist()
        form = int(torch.randint(8, ()))
        image = image[:, top : top + SIZE, left : left + SIZE].rot90(form % 4, (1, 2))
        images.append(image.flip(2) if form >= 4 else image)
    return torch.stack(images).contiguous(memory_format=torch.channels_last)


class FineTunedResNet18:
    """Trains every layer by AdamW, on a one-cycle schedule."""

    name = f"ResNet-18, fine-tuned at {SIZE} px"

    def fit(self, images: Sequence[np.ndarray], y: np.ndarray) -> Self:
        torch.manual_seed(0)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.network_ = nn.Sequential(load_backbone(), nn.Linear(512, len(self.classes_)))
        self.reduced_ = faster_type(self.network_.eval()) == torch.bfloat16
        pixels = torch.cat([as_tensor(batch, SIZE) for batch in batches_of(images, BATCH)])
        targets, steps = torch.from_numpy(numbers), max(len(y) // BATCH, 1)
        optimiser = torch.optim.AdamW(self.network_.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, EPOCHS * steps)
        self.network_.train()
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(y)).tensor_split(steps):
                scores = self._scores(augmented(pixels[rows].float()))
                functional.cross_entropy(scores, targets[rows], label_smoothing=0.1).backward()
                optimiser.step()
                optimiser.zero_grad()
                schedule.step()
        self.network_.eval()
        return self

    def predict(self, images: Sequence[np.ndarray]) -> np.ndarray:
        return self.classes_[map_batches(self._scores, images, BATCH, SIZE).argmax(axis=1)]

    def _scores(self, pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.reduced_):
            return self.network_(standardise(pixels)).float()
