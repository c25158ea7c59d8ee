"""ResNet-8, in the shape of MLPerf Tiny's image classifier, trained from scratch."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from peers.muon import Muon
from peers.residual import BasicBlock, fold_batch_norms
from peers.tensors import as_tensor, map_batches, standardise

EPOCHS = 2.5  # For 78% on CIFAR-10; two epochs fall short on validation images.
BATCH_SIZE = 64
FILTER_RATE = 0.03
OTHER_RATE = 0.015
MOMENTUM = 0.85
WARM_UP_SHARE = 0.08
LABEL_SMOOTHING = 0.05


def build_network(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(inplace=True),
        BasicBlock(16, 16),
        BasicBlock(16, 32),
        BasicBlock(32, 64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    ).to(memory_format=torch.channels_last)


def one_cycle_optimisers(network: nn.Module, steps: int) -> list[torch.optim.lr_scheduler.LambdaLR]:
    """Return a schedule for Muon on the filters, and one for Adam on everything else."""
    filters = [weight for weight in network.parameters() if weight.ndim == 4]
    others = [weight for weight in network.parameters() if weight.ndim != 4]

    def share_of_peak_rate(step: int) -> float:
        return float(np.interp((step + 0.5) / steps, [0, WARM_UP_SHARE, 1], [0, 1, 0]))

    return [
        torch.optim.lr_scheduler.LambdaLR(optimiser, share_of_peak_rate)
        for optimiser in (
            Muon(filters, FILTER_RATE, MOMENTUM),
            torch.optim.Adam(others, OTHER_RATE, fused=True),
        )
    ]


def flipped_batches(
    images: np.ndarray, targets: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield shuffled batches for ever. Each image alternates, so two epochs see both its sides."""
    first_side = generator.integers(2, size=len(images))
    for epoch in count():
        order = generator.permutation(len(images))
        for chosen in np.array_split(order, max(1, len(images) // BATCH_SIZE)):
            batch = images[chosen]
            flipped = first_side[chosen] == epoch % 2
            batch[flipped] = batch[flipped, :, ::-1]
            yield standardise(as_tensor(batch)), torch.from_numpy(targets[chosen])


class ResNet8Classifier:
    """Trains for one cycle of `epochs`, which may be fractional, on PyTorch's threads."""

    def __init__(self, epochs: float = EPOCHS, random_state: int = 0) -> None:
        self.epochs = epochs
        self.random_state = random_state

    def fit(self, images: np.ndarray, y: np.ndarray) -> Self:
        self.classes_, targets = np.unique(y, return_inverse=True)
        torch.manual_seed(self.random_state)
        self.network_ = build_network(len(self.classes_))
        steps = max(1, int(self.epochs * len(images) / BATCH_SIZE))
        schedules = one_cycle_optimisers(self.network_, steps)
        batches = flipped_batches(images, targets, np.random.default_rng(self.random_state))
        for batch, truth in islice(batches, steps):
            self.network_.zero_grad()
            scores = self.network_(batch)
            functional.cross_entropy(scores, truth, label_smoothing=LABEL_SMOOTHING).backward()
            for schedule in schedules:
                schedule.optimizer.step()
                schedule.step()
        fold_batch_norms(self.network_)
        return self

    def predict(self, images: np.ndarray) -> np.ndarray:
        scores = map_batches(lambda batch: self.network_(standardise(batch)), images, BATCH_SIZE)
        return self.classes_[scores.argmax(axis=1)]
