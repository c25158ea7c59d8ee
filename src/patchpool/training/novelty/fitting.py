"""Learning what familiar images are like, from features that are already stored."""

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.features.extractor import Extractor, Features
from patchpool.features.simd import unpack
from patchpool.model.novelty import Novelty
from patchpool.shards import Arrays
from patchpool.training.head.design_matrix import DesignMatrix
from patchpool.training.head.fitter import normalise_rows
from patchpool.training.loading import Prepared

_MOST_IMAGES = 1000


def _pick(shard: Arrays, lanes: np.ndarray) -> np.ndarray:
    return shard["features"][:, lanes]


def fit_novelty(
    prepared: Prepared,
    design: DesignMatrix,
    norm: BatchNorm,
    extractor: Extractor,
    features: Features,
) -> Novelty | None:
    """Fit to some of the sample's learning images, in the order in which they were given."""
    images, strata = design.images, prepared.sample_targets.strata
    chosen = prepared.sample_split.pick(_MOST_IMAGES, strata)
    lanes = images.lanes_of(chosen)
    rows = unpack(np.hstack(list(images.executor.stream(_pick, design.shards, lanes))))
    normalised = normalise_rows(rows, norm).T
    return Novelty.fit(normalised, strata[chosen], norm.affine()[0], extractor, features)
