"""PatchCore (Roth et al. 2022) and PaDiM (Defard et al. 2021), on a pretrained ResNet-18.

Both take arrays of RGB bytes, and give each image a score and a map.
"""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch.nn import functional

from peers.precision import faster_type
from peers.residual import fold_batch_norms
from peers.resnet18 import load_backbone
from peers.tensors import as_tensor, batches_of, standardise

SIDE, BATCH = 256, 4
BLUR = 4  # Pixels, as both papers smooth their maps.


class _OnResNet:
    def __init__(self) -> None:
        backbone = load_backbone()
        fold_batch_norms(backbone)
        self.dtype = faster_type(backbone)
        self.stages = backbone[:7].to(self.dtype)

    def layers(self, images: np.ndarray) -> list[torch.Tensor]:
        """The outputs of the first three residual stages."""
        values, found = standardise(as_tensor(images, SIDE)).to(self.dtype), []
        for stage in self.stages:
            found.append(values := stage(values))
        return found[-3:]

    def cells(self, images: np.ndarray) -> torch.Tensor:
        """Describe a batch: (images, cells, values)."""
        raise NotImplementedError

    def score(self, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Give each cell's distance, and each image's score if that is not its map's maximum."""
        raise NotImplementedError

    @torch.inference_mode()
    def detect(self, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Give the scores, and square maps."""
        scores, maps = [], []
        for start in range(0, len(images), 8 * BATCH):
            part = images[start : start + 8 * BATCH]
            distances, own = self.score(
                torch.cat([self.cells(each) for each in batches_of(part, BATCH)])
            )
            side = round(distances.shape[1] ** 0.5)
            blur = BLUR * side / SIDE
            maps.append(gaussian_filter(distances.view(-1, side, side).numpy(), (0, blur, blur)))
            scores.append(maps[-1].max(axis=(1, 2)) if own is None else own.numpy())
        return np.concatenate(scores), np.concatenate(maps)


class PatchCore(_OnResNet):
    """Distances to a greedy coreset of `share` of the good cells."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.name, self.share = f"PatchCore, {share:.0%} kept", share

    def cells(self, images: np.ndarray) -> torch.Tensor:
        second, third = (functional.avg_pool2d(each, 3, 1, 1) for each in self.layers(images)[1:])
        third = functional.interpolate(third, second.shape[2:], mode="bilinear")
        return torch.cat([second, third], 1).flatten(2).transpose(1, 2)

    @torch.inference_mode()
    def fit(self, images: list[np.ndarray]) -> None:
        every = torch.cat([self.cells(each) for each in batches_of(images, BATCH)]).flatten(0, 1)
        projection = torch.randn(every.shape[1], 128, generator=torch.Generator().manual_seed(0))
        points = (every @ projection.to(self.dtype)).float()
        self.memory = every[_coreset(points, int(self.share * len(points)))].float()
        self.lengths = self.memory.square().sum(1)

    def score(self, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        distances, scores = [], []
        for own in cells.float():
            squares, nearest = torch.addmm(self.lengths, own, self.memory.T, alpha=-2).min(1)
            distances.append((squares + own.square().sum(1)).clamp(0).sqrt())
            worst = distances[-1].argmax()
            # The paper's reweighting, by the nine neighbours of the worst cell's match.
            around = (
                torch.addmv(self.lengths, self.memory, self.memory[nearest[worst]], alpha=-2)
                .topk(9, largest=False)
                .indices
            )
            weights = (self.memory[around] - own[worst]).norm(dim=1).softmax(0)
            scores.append((1 - weights[0]) * distances[-1][worst])
        return torch.stack(distances), torch.stack(scores)


def _coreset(points: torch.Tensor, count: int) -> list[int]:
    """Take the farthest point, again and again.

    It gives what the plain loop gives, many times faster: points are taken from a shortlist for as
    long as none outside it can be farther, and only then are all the distances brought up to date.
    """
    lengths, chosen, fresh = points.square().sum(1), [0], [0]
    nearest = torch.full_like(lengths, torch.inf)
    while len(chosen) < count:
        for part in (slice(at, at + 8192) for at in range(0, len(points), 8192)):
            squares = torch.addmm(lengths[fresh], points[part], points[fresh].T, alpha=-2).amin(1)
            nearest[part] = torch.minimum(nearest[part], squares + lengths[part])
        farthest, shortlist = nearest.topk(min(4096, len(points)))
        own, bound, fresh = points[shortlist], float(farthest[-1]), []
        while len(chosen) + len(fresh) < count and (
            farthest[at := int(farthest.argmax())] > bound or not fresh
        ):
            fresh.append(int(shortlist[at]))
            squares = torch.addmv(lengths[shortlist], own, own[at], alpha=-2) + lengths[fresh[-1]]
            farthest = torch.minimum(farthest, squares)
        chosen += fresh
    return chosen


class PaDiM(_OnResNet):
    """A Gaussian at each place, on 100 channels drawn at random."""

    name = "PaDiM"
    channels = torch.randperm(448, generator=torch.Generator().manual_seed(0))[:100]

    def cells(self, images: np.ndarray) -> torch.Tensor:
        layers, parts = self.layers(images), []
        for layer, first in zip(layers, (0, 64, 192), strict=True):
            own = self.channels[(self.channels >= first) & (self.channels < first + layer.shape[1])]
            parts.append(functional.interpolate(layer[:, own - first], layers[0].shape[2:]))
        return torch.cat(parts, 1).flatten(2).transpose(1, 2).float()

    @torch.inference_mode()
    def fit(self, images: list[np.ndarray]) -> None:
        every = torch.cat([self.cells(each) for each in batches_of(images, BATCH)]).transpose(0, 1)
        self.mean = every.mean(1, keepdim=True)
        every = (every - self.mean).contiguous()
        shapes = every.mT @ every / (len(images) - 1) + 0.01 * torch.eye(every.shape[2])
        self.whitening = torch.linalg.inv(torch.linalg.cholesky(shapes)).mT.contiguous()

    def score(self, cells: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ((cells.transpose(0, 1) - self.mean) @ self.whitening).norm(
            dim=2
        ).T.contiguous(), None
