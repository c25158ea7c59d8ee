"""The design matrix: chosen features of every image, in shards, and the passes over it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.datasets.image_set import ImageSet
from patchpool.features.extractor import pool
from patchpool.model.head import Head
from patchpool.shards import Arrays, Shards
from patchpool.simd import LANES, TILE_ROWS, aligned, pack, padded, unpack
from patchpool.training import presets
from patchpool.training.head.kernels import (
    OUTPUT_PAIR,
    correlate_features,
    score_features,
    scoring_scratch,
)
from patchpool.training.head.losses import LOSSES

_SHARD_WIDTH = 128  # Narrow enough that a block of unpacked features stays in the first cache.


def _attach(_: Arrays, targets: np.ndarray, weights: np.ndarray) -> Arrays:
    return {"targets": targets, "weights": weights}


@dataclass(frozen=True, eq=False)
class Problem:
    """What a head is fitted to. Images with zero weight play no part."""

    images: ImageSet
    loss: str
    outputs: int
    targets: np.ndarray  # Class numbers (images,), or values or signs (outputs, images).
    weights: np.ndarray

    @cached_property
    def shards(self) -> Shards:
        """The targets, and weights that add up to one, stored beside their images."""
        weights = (self.weights / self.weights.sum()).astype(np.float32)
        dealt = self.images.deal(self.targets), self.images.deal(weights)
        return self.images.executor.store(_attach, self.images.pixels, *dealt)

    def within(self, kept: np.ndarray) -> "Problem":
        """The same problem on the images of a mask."""
        return replace(self, weights=self.weights * kept)

    def lanes_for(self, count: int) -> int:
        """How many of each shard's first images give about `count` that have weight."""
        share = count / np.count_nonzero(self.weights)
        return padded(int(np.ceil(min(share, 1) * len(self.images.members[0]))))

    def blank_head(self, penalty: float) -> Head:
        """The best head with no features."""
        weights, none = self.weights / self.weights.sum(), np.zeros((0, self.outputs))
        if self.loss == "squared":
            return Head(BatchNorm(1), none, self.targets @ weights, self.loss, penalty, 1.0)
        if self.loss == "logistic":
            means = self.targets @ weights / (np.abs(self.targets) @ weights).clip(1e-12)
            shares = (1 + (1 - presets.SMOOTHING) * means) / 2
        else:
            shares = np.bincount(self.targets, weights, self.outputs).clip(1e-6, 1 - 1e-6)
        bias = {
            "softmax": np.log(shares * len(shares)),
            "one-versus-all": np.log(shares / (1 - shares)),
            "logistic": np.log(shares / (1 - shares)),
            "squared-hinge": 2 * shares - 1,
        }[self.loss]
        curvature = float(np.mean(shares - shares**2))
        return Head(BatchNorm(1), none, bias, self.loss, penalty, curvature)


class WeightTiles:
    """A head's folded weights, laid out as the kernel reads them."""

    def __init__(self, head: Head) -> None:
        weights, bias = head.folded
        count, outputs = weights.shape
        tiles = np.zeros((count, padded(outputs, TILE_ROWS) // TILE_ROWS, TILE_ROWS), np.float32)
        tiles.reshape(count, tiles.shape[1] * TILE_ROWS)[:, :outputs] = weights
        self.tiles = np.ascontiguousarray(tiles.transpose(1, 0, 2))
        self.bias = bias.astype(np.float32)

    def scores(self, design: Arrays) -> np.ndarray:
        """Score one shard: (outputs, images)."""
        return self.times(design["features"]) + self.bias[:, None]

    def times(self, features: np.ndarray) -> np.ndarray:
        """Multiply the weights by (features, whole vectors of images), packed or not."""
        width = features.shape[1]
        scores = np.zeros((len(self.tiles) * TILE_ROWS, width), np.float32)
        score_features(features, self.tiles, scoring_scratch(width), scores)
        return scores[: len(self.bias)]


def paired(residuals: np.ndarray) -> np.ndarray:
    """Copy residuals (outputs, images) into the aligned, even rows that the kernels take."""
    out = aligned((padded(len(residuals), OUTPUT_PAIR), residuals.shape[1]))
    out[: len(residuals)], out[len(residuals) :] = residuals, 0
    return out


def correlate(features: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Give features·residualsᵀ, for operands as `WeightTiles.times` takes and gives them."""
    rows, (count, width) = paired(residuals), features.shape
    products = np.empty((padded(count, TILE_ROWS), len(rows)), np.float32)
    correlate_features(features, rows, aligned((TILE_ROWS, width + LANES)), products)
    return products[:count, : len(residuals)]


def in_shards(features: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut (features, n) into float32 pieces that the kernels take, padded with zeros."""
    pieces = np.hsplit(features, range(_SHARD_WIDTH, features.shape[1], _SHARD_WIDTH))
    return tuple(
        np.pad(piece.astype(np.float32, order="C"), [(0, 0), (0, -piece.shape[1] % LANES)])
        for piece in pieces
    )


def _pool(shard: Arrays, plan: np.ndarray) -> Arrays:
    return {"features": pool(shard["cells"], plan)}


def _packed(_: Arrays, features: np.ndarray) -> Arrays:
    return {"features": pack(features)}


def _scores(design: Arrays, tiles: WeightTiles) -> np.ndarray:
    return tiles.scores(design)


def _pick(design: Arrays, lanes: np.ndarray) -> np.ndarray:
    return design["features"][:, lanes]


def _moments(design: Arrays, problem: Arrays) -> tuple[Moments]:
    features = unpack(design["features"].compress(problem["weights"] > 0, axis=1))
    if features.shape[1] == 0:
        return (Moments(0, np.zeros(len(features)), np.zeros(len(features))),)
    return (Moments.of(features, axis=0, threads=1),)


def _sample(design: Arrays, problem: Arrays, lanes: int) -> np.ndarray:
    return design["features"][:, :lanes].compress(problem["weights"][:lanes] > 0, axis=1)


def _gradient(
    design: Arrays, problem: Arrays, tiles: WeightTiles, loss: str
) -> tuple[float, np.ndarray, np.ndarray, float]:
    features, weights = design["features"], problem["weights"]
    losses, slopes, curvatures = LOSSES[loss](tiles.scores(design), problem["targets"])
    residuals = (slopes * weights).astype(np.float32, copy=False)
    products = correlate(features, residuals)
    value = float((losses * weights).sum(dtype=np.float64))
    return value, products, residuals.sum(axis=1, dtype=np.float64), float(curvatures @ weights)


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """Packed features, (features, images) in each shard."""

    images: ImageSet
    shards: Shards

    @classmethod
    def from_cells(cls, images: ImageSet, cells: Shards, plan: np.ndarray) -> "DesignMatrix":
        """Pool stored cells."""
        return cls(images, images.executor.store(_pool, cells, plan=plan))

    @classmethod
    def from_pooled(cls, images: ImageSet, pooled: np.ndarray) -> "DesignMatrix":
        """Store features (features, images) that are already at hand."""
        return cls(images, images.executor.store(_packed, images.pixels, images.deal(pooled)))

    def scores(self, head: Head) -> np.ndarray:
        """Score every image: (images, outputs)."""
        parts = self.images.executor.stream(_scores, self.shards, tiles=WeightTiles(head))
        return self.images.join(parts).T

    def fetch(self, positions: np.ndarray) -> np.ndarray:
        """Return float32 (features, n) for a few images, whose positions are ascending."""
        parts = self.images.executor.stream(_pick, self.shards, self.images.lanes_of(positions))
        return unpack(np.hstack(list(parts)))

    def moments(self, problem: Problem) -> Moments:
        """Measure the features of the images that have weight."""
        return self.images.executor.total(_moments, self.shards, problem.shards)[0]

    def sample(self, problem: Problem, count: int) -> np.ndarray:
        """Fetch at most `count` images that have weight, spread over the set: (features, n)."""
        lanes = problem.lanes_for(count)
        step = max(1, len(self.shards) * LANES // (2 * count))
        chosen = range(0, len(self.shards), step)
        shards = self.shards.select(chosen), problem.shards.select(chosen)
        packed = np.hstack(list(self.images.executor.stream(_sample, *shards, lanes=lanes)))
        if packed.shape[1] > count:
            packed = packed.take(np.arange(count) * packed.shape[1] // count, axis=1)
        return unpack(packed)

    def gradient(
        self, problem: Problem, tiles: WeightTiles
    ) -> tuple[float, np.ndarray, np.ndarray, float]:
        """Return the mean loss, its gradients by the folded weights and bias, and its curvature."""
        return self.images.executor.total(
            _gradient, self.shards, problem.shards, tiles=tiles, loss=problem.loss
        )
