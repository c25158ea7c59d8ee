"""Blocks of features, and their weights on a panel of images.

A block is one kind of pooling, at one level, over one set of regions. One entry of a covariance
says too little to be chosen on its own, where a thousand together say a great deal.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.features.extractor import KINDS, NO_FEATURES, Extractor, Features
from patchpool.features.geometry import region_shares
from patchpool.threads import run_in_threads
from patchpool.training import presets
from patchpool.training.atoms.axes import learn_covariance
from patchpool.training.head.fitter import normalise_rows
from patchpool.training.search.recipes import regions
from patchpool.training.selection.panel import Sample
from patchpool.training.selection.ridge import mix, packed, unpacked
from patchpool.training.selection.trial import Trial, Verdict


class Block(NamedTuple):
    """Features, with their values (features, images) on the panel and their packed Gram matrix.

    The values are standardised by `norm`, and multiplied by `prior_scales`, so that the Gram matrix
    has a mean diagonal of 1.
    """

    kind: str
    regions: str
    level: int
    features: Features
    norm: BatchNorm
    prior_scales: np.ndarray
    values: np.ndarray
    gram: np.ndarray


@dataclass(frozen=True, eq=False)
class Weighing:
    """Blocks with weights that add up to one, and the ridge that suits them."""

    extractor: Extractor
    blocks: list[Block]
    weights: np.ndarray
    ridge: float
    trial: Trial
    mixed: np.ndarray | None = None  # The `gram`, once the blocks are `merged`.

    @cached_property
    def gram(self) -> np.ndarray:
        """The Gram matrix of all the blocks together."""
        if self.mixed is not None:
            return self.mixed
        return unpacked(mix([block.gram for block in self.blocks], self.weights))

    @cached_property
    def verdict(self) -> Verdict:
        """How a ridge head does on validation folds."""
        return self.trial.verdict(self.gram, self.ridge)

    @cached_property
    def features(self) -> Features:
        """All the blocks' features."""
        return sum((block.features for block in self.blocks), NO_FEATURES)

    @cached_property
    def prior_scales(self) -> np.ndarray:
        """What each standardised feature is multiplied by, to give `gram`."""
        pairs = zip(self.blocks, self.weights, strict=True)
        return np.concatenate(
            [block.prior_scales * weight**0.5 for block, weight in pairs], dtype=np.float32
        )

    @cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and shift that standardise the features on the panel."""
        scale, shift = np.hstack([block.norm.affine() for block in self.blocks])
        return scale, shift

    def values(self) -> np.ndarray:
        """The features whose Gram matrix is `gram`: (features, images)."""
        values = np.vstack([block.values for block in self.blocks])
        sizes = [len(block.features) for block in self.blocks]
        values *= np.sqrt(self.weights, dtype=np.float32).repeat(sizes)[:, None]
        return values

    def share(self, regions: str) -> float:
        """The weight of the blocks over one set of regions."""
        return float(self.weights @ [block.regions == regions for block in self.blocks])

    def merged(self, *, values: bool = False) -> "Weighing":
        """Let go of the blocks' own Gram matrices, and of their values unless those are wanted."""
        nothing = np.empty((0, 0), np.float32)
        blocks = [
            block._replace(gram=nothing, values=block.values if values else nothing)
            for block in self.blocks
        ]
        return replace(self, blocks=blocks, mixed=self.gram)

    def keeping(self, kept: np.ndarray) -> "Weighing":
        """Keep the blocks of a mask."""
        blocks = [block for block, stays in zip(self.blocks, kept, strict=True) if stays]
        return replace(self, blocks=blocks, weights=self.weights[kept] / self.weights[kept].sum())


def _distinct_regions(extractor: Extractor) -> dict[tuple[str, str], np.ndarray]:
    """Give each kind's sets of boxes, less any that pool the same cells as an earlier one.

    A covariance pools a box together with its flips and turns, so it has fewer.
    """
    seen, boxes = set(), {}
    for kind, name in presets.PRIOR_WEIGHTS:
        symmetry = extractor.banks[0].symmetry if kind == "covariance" else "none"
        own, new = regions(name, extractor.grid), []
        for box, shares in zip(own, region_shares(own, extractor.grid, symmetry), strict=True):
            if (key := (kind, shares.round(6).tobytes())) not in seen:
                seen.add(key)
                new.append(box)
        if new:
            boxes[kind, name] = np.array(new)
    return boxes


def make_blocks(
    panel: Sample, extractor: Extractor, entries: int, whitening: float = 0
) -> tuple[Extractor, list[Block]]:
    """Give each level a covariance of about `entries` features a region, and list every block.

    A `whitening` of 0 leaves the entries their own sizes, and 1 makes them all alike.
    """
    boxes, pixels = _distinct_regions(extractor), extractor.levels(panel.some())
    paired = np.vstack([own for (kind, _), own in boxes.items() if kind == "covariance"])
    levels = np.unique(extractor.orbit_levels).tolist()
    covariances = run_in_threads(
        lambda level: learn_covariance(extractor, pixels, level, entries, paired),
        levels,
        panel.threads,
    )
    extractor = replace(extractor, covariances=tuple(covariances))
    sources, listed = extractor.sources, []
    for index, level in enumerate(levels):
        for (kind, name), own in boxes.items():
            if kind == "covariance":
                features = extractor.entries(index)
                features = features.take((features.boxes[:, None] == own).all(axis=2).any(axis=1))
            else:
                wanted = (sources.kind == KINDS[kind]) & (
                    extractor.orbit_levels[sources.orbit] == level
                )
                features = Features.product(np.flatnonzero(wanted), own)
            listed.append((kind, name, level, features))
    everything = sum((features for *_, features in listed), NO_FEATURES)
    ends = np.cumsum([len(features) for *_, features in listed])[:-1]
    rows = np.split(panel.encode(extractor, everything, panel.pixels), ends)
    blocks = run_in_threads(
        lambda at: _block(*listed[at], rows[at], whitening), range(len(rows)), panel.threads
    )
    return extractor, blocks


def weigh_blocks(trial: Trial, panel: Sample, extractor: Extractor, entries: int) -> Weighing:
    """Make the blocks on the trial's panel, and let the labels weigh them."""
    extractor, blocks = make_blocks(panel, extractor, entries, presets.ENTRY_WHITENING)
    weights, ridge = trial.weigh([block.gram for block in blocks], first_weights(blocks))
    return Weighing(extractor, blocks, weights, ridge, trial)


def first_weights(blocks: list[Block]) -> np.ndarray:
    """Each block's weight before the labels have a say. Finer levels are steadier on few images."""
    return prior_weights(blocks) * presets.LEVEL_FADING ** np.array([each.level for each in blocks])


def prior_weights(blocks: list[Block]) -> np.ndarray:
    """Each block's weight by its kind and regions."""
    return np.array([presets.PRIOR_WEIGHTS[block.kind, block.regions] for block in blocks])


def _block(
    kind: str, name: str, level: int, features: Features, values: np.ndarray, whitening: float
) -> Block:
    norm = BatchNorm.from_moments(Moments.of(values, axis=0, threads=1))
    scale = norm.affine()[0]
    # A root's entries keep much of their own sizes: its small ones are mostly noise.
    prior_scales = scale ** (whitening - 1) if kind == "covariance" else np.ones(len(values))
    variance = np.square(prior_scales * scale) @ norm.moving_variance
    # A block that hardly varies is not blown up to the size of the others.
    prior_scales /= np.sqrt(max(variance, 0.05 * prior_scales @ prior_scales))
    values = normalise_rows(values, norm)
    values *= prior_scales.astype(np.float32)[:, None]
    return Block(kind, name, level, features, norm, prior_scales, values, packed(values.T @ values))
