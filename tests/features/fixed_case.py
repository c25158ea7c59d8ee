"""Images and banks that come from a formula. Run as a script, it prints their features."""

import json

import numpy as np

from patchpool.features.bank import ThresholdBank, TriangleBank
from patchpool.features.extractor import Extractor, Features, pool
from patchpool.simd import unpack

BOXES = np.array([[0, 0, 4, 4], [1, 0, 3, 1]])


def _scrambled(*shape):
    """Values from −1 to 1 that depend on no random generator."""
    numbers = np.arange(np.prod(shape), dtype=np.int64)
    return ((numbers**2 * 7919 + numbers * 31) % 1009 / 504 - 1).reshape(shape).astype(np.float32)


IMAGES = 128 + 100 * _scrambled(2, 24, 32, 3)
_LIMITS = np.array([[0.2, -0.3], [0, -0.1]], np.float32)
EXTRACTOR = Extractor(
    (
        TriangleBank(atoms=_scrambled(3, 5, 5, 3), whitening=np.eye(75, dtype=np.float32)),
        ThresholdBank(
            atoms=_scrambled(2, 5, 5, 3) / 5, limits=_LIMITS, symmetry="mirror", margin=2
        ),
        ThresholdBank(
            atoms=_scrambled(2, 5, 5, 3) / 500, limits=_LIMITS, normalised=False, level=1, margin=2
        ),
    ),
    kinds=("max", "mean"),
)


def compute():
    plan = EXTRACTOR.plan(Features.product(np.arange(len(EXTRACTOR.sources.kind)), BOXES))
    plain, packed = (pool(EXTRACTOR.cells(IMAGES, each), plan) for each in (np.float32, np.uint16))
    return np.array([plain, unpack(packed)])[..., : len(IMAGES)]


if __name__ == "__main__":
    print(json.dumps(compute().tolist()))
