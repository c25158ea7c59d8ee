"""A small U-Net (Ronneberger et al. 2015), trained from nothing."""

import copy
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from peers.precision import faster_type
from peers.segmenters import UNLABELLED, labelled_places

WIDTHS, CROP, BATCH, RATE = (16, 32, 64, 96), 96, 8, 4e-3


def _block(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        *(
            layer
            for own in (inputs, width)
            for layer in (nn.Conv2d(own, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True))
        )
    )


class _Network(nn.Module):
    def __init__(self, bands: int, classes: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise((bands, *WIDTHS)))
        self.up = nn.ModuleList(_block(a + b, b) for a, b in pairwise(WIDTHS[::-1]))
        self.scores = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        kept = []
        for block in self.down:
            kept.append(block(functional.max_pool2d(kept[-1], 2) if kept else maps))
        maps = kept.pop()
        for block in self.up:
            maps = block(torch.cat([functional.interpolate(maps, scale_factor=2), kept.pop()], 1))
        return self.scores(maps)


class UNet:
    """Takes flipped and turned crops that hold labels, with AdamW and one cycle of the rate."""

    name = "U-Net"

    def __init__(self, steps: int) -> None:
        self.steps, self.dtype = steps, faster_type(_Network(3, 2).eval())

    def _batch(self, pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy((pixels.astype(np.float32) - 128) / 64).permute(0, 3, 1, 2)

    def fit(self, images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> None:
        torch.manual_seed(0)
        rng, places = np.random.default_rng(0), labelled_places(masks, self.steps * BATCH)
        centres = [(at, place) for at, own in enumerate(places) for place in own.tolist()]
        classes = 1 + max(int(each[each != UNLABELLED].max()) for each in masks)
        network = _Network(images[0].shape[2], classes).to(memory_format=torch.channels_last)
        optimiser = torch.optim.AdamW(network.parameters(), RATE, fused=True)
        cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=self.steps)

        def crop() -> list[np.ndarray]:
            at, place = centres[rng.integers(len(centres))]
            corner = np.divmod(place, masks[at].shape[1]) - rng.integers(CROP, size=2)
            top, left = corner.clip(0, np.subtract(masks[at].shape, CROP))
            pair = (own[at][top : top + CROP, left : left + CROP] for own in (images, masks))
            turns, way = rng.integers(4), rng.choice([-1, 1])
            return [np.rot90(each, turns)[::way] for each in pair]

        for _ in range(self.steps):
            pixels, labels = map(np.stack, zip(*(crop() for _ in range(BATCH)), strict=True))
            with torch.autocast("cpu", torch.bfloat16, self.dtype == torch.bfloat16):
                scores = network(self._batch(pixels))
            truth = torch.from_numpy(labels).long()
            optimiser.zero_grad()
            functional.cross_entropy(scores.float(), truth, ignore_index=UNLABELLED).backward()
            optimiser.step()
            cycle.step()
        self.network = _folded(network.eval()).to(self.dtype, memory_format=torch.channels_last)

    @torch.inference_mode()
    def predict(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        found, unit = [], 1 << len(WIDTHS) - 1
        for image in images:
            height, width = image.shape[:2]
            padded = np.pad(image, [(0, -height % unit), (0, -width % unit), (0, 0)], "symmetric")
            scores = self.network(self._batch(padded[None]).to(self.dtype))
            found.append(scores[0].permute(1, 2, 0).argmax(2).numpy()[:height, :width])
        return found


def _folded(network: _Network) -> _Network:
    """Merge each batch norm into its convolution, as a deployment would."""
    network = copy.deepcopy(network)
    for block in (*network.down, *network.up):
        for at in (0, 3):
            block[at] = nn.utils.fuse_conv_bn_eval(block[at], block[at + 1])
            block[at + 1] = nn.Identity()
    return network
