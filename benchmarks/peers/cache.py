"""Peers' features and accuracies, kept on disk so that a second run spends its time on ours."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from peers.base import FixedFeaturePeer


def _digest(image: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(image)).hexdigest()[:24]


class Cache:
    """Entries are found by the images' own pixels, so sets that share images share them too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def features(self, peer: FixedFeaturePeer, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return the peer's features, extracting only those that are new."""
        path, known = self._folder / f"{peer.name}.npz", {}
        if path.exists():
            with np.load(path) as saved:
                known = dict(zip(saved["digests"], saved["features"], strict=True))
        digests = list(map(_digest, images))
        new = {key: image for key, image in zip(digests, images, strict=True) if key not in known}
        if new:
            known.update(zip(new, peer.extract(list(new.values())), strict=True))
            np.savez(path, digests=list(known), features=list(known.values()))
        return np.array([known[key] for key in digests])

    def answers(
        self, name: str, images: Sequence[np.ndarray], predict: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Return what `predict` answered when it last ran under this name, with these images."""
        path = self._folder / f"{name} {_digest(np.array(list(map(_digest, images))))}.npy"
        if not path.exists():
            np.save(path, predict())
        return np.load(path)
