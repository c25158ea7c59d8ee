"""Training images, decoded once at one size and cut into shards."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from patchpool.features.extractor import Extractor, Features, pool
from patchpool.features.simd import padded
from patchpool.images import Images, PixelFormat, is_grey, load_pixels
from patchpool.images.fingerprints import fingerprints
from patchpool.shards import Arrays, Executor, Shards

_LARGEST_SHARD = 256
_SMALLEST_SHARD = 32
_FEWEST_SHARDS = 8
_SHARD_PIXELS = 2**26  # Before resizing. A shard is what Ctrl-C waits for.


def cut_shards(count: int, native_pixels: int) -> list[np.ndarray]:
    """Give each shard a run of images, shuffled so that its first few are a fair sample."""
    size = min(_LARGEST_SHARD, count // _FEWEST_SHARDS, _SHARD_PIXELS // native_pixels)
    size = padded(max(size, _SMALLEST_SHARD))
    rng = np.random.default_rng(0)
    return [start + rng.permutation(min(size, count - start)) for start in range(0, count, size)]


def _load(images: Images, pixel_format: PixelFormat, input_range: Sequence[float] | None) -> Arrays:
    loaded = load_pixels(images, pixel_format, input_range=input_range, training=True)
    return {
        "pixels": np.array(loaded.pixels),
        "failed": np.array(list(loaded.failures), np.int64),
        "reasons": np.array(list(loaded.failures.values()), str),
    }


def _describe(shard: Arrays) -> tuple[np.ndarray, bool, np.ndarray, np.ndarray]:
    pixels = shard["pixels"]
    return fingerprints(pixels), is_grey(pixels), shard["failed"].copy(), shard["reasons"].copy()


def _pick(shard: Arrays, positions: np.ndarray) -> np.ndarray:
    return shard["pixels"][positions]


def _encode(
    shard: Arrays, pixel_format: PixelFormat, extractor: Extractor, plan: np.ndarray | None
) -> Arrays:
    cells = extractor.cells(pixel_format.to_working(shard["pixels"]), np.uint16)
    return {"cells": cells} if plan is None else {"features": pool(cells, plan)}


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Pixel shards. `members[s][i]` is the position in the whole set of lane i of shard s."""

    executor: Executor
    pixel_format: PixelFormat
    members: list[np.ndarray]
    pixels: Shards
    fingerprints: np.ndarray
    failures: dict[int, str]
    all_grey: bool

    def __len__(self) -> int:
        return len(self.fingerprints)

    @classmethod
    def load(
        cls,
        executor: Executor,
        images: Images,
        pixel_format: PixelFormat,
        native_pixels: int,
        input_range: Sequence[float] | None = None,
    ) -> "ImageSet":
        """Decode every image. Those that fail are blank, and listed in `failures`."""
        members = cut_shards(len(images), native_pixels)
        pixels = executor.store(
            _load,
            [images.take(own) for own in members],
            label="Reading images",
            pixel_format=pixel_format,
            input_range=input_range,
        )
        hashes, all_grey = np.empty(len(images), np.uint64), True
        failures: dict[int, str] = {}
        described = executor.stream(_describe, pixels)
        for own, (shard_hashes, grey, failed, reasons) in zip(members, described, strict=True):
            hashes[own] = shard_hashes
            failures.update(zip(own[failed].tolist(), reasons.tolist(), strict=True))
            all_grey &= grey
        failures = dict(sorted(failures.items()))
        return cls(executor, pixel_format, members, pixels, hashes, failures, all_grey)

    def deal(self, values: np.ndarray) -> list[np.ndarray]:
        """Split values (..., images) by shard, padding each with zeros to whole vectors."""
        parts = []
        for own in self.members:
            parts.append(np.zeros((*values.shape[:-1], padded(len(own))), values.dtype))
            parts[-1][..., : len(own)] = values[..., own]
        return parts

    def join(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        """Undo `deal`."""
        trimmed = [part[..., : len(own)] for own, part in zip(self.members, parts, strict=True)]
        return np.concatenate(trimmed, axis=-1)[..., np.argsort(np.concatenate(self.members))]

    def lanes_of(self, positions: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """Give each shard's lanes that hold the images at `positions`, in the set's order."""
        wanted = np.zeros(len(self), bool)
        wanted[positions] = True
        return [own.argsort()[wanted[np.sort(own)]] for own in self.members]

    def fetch(self, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the pixels of a few images, whose positions are distinct and ascending."""
        picks = self.lanes_of(positions)
        return np.concatenate(list(self.executor.stream(_pick, self.pixels, picks)))

    def encode(self, extractor: Extractor, features: Features | None = None) -> Shards:
        """Store every image's packed cells or, if `features` are given, only those."""
        plan = None if features is None else extractor.plan(features)
        digest = hashlib.sha256(self.fingerprints[np.concatenate(self.members)].tobytes())
        digest.update(repr((self.pixel_format, extractor.grid, extractor.kinds)).encode())
        for bank in extractor.banks:
            for value in (plan, bank.atoms, bank.whitening, bank.limits):
                digest.update(b"-" if value is None else value.tobytes())
            digest.update(repr((bank.symmetry, bank.normalised, bank.level, bank.margin)).encode())
        return self.executor.store(
            _encode,
            self.pixels,
            label="Encoding",
            key=digest.hexdigest(),
            pixel_format=self.pixel_format,
            extractor=extractor,
            plan=plan,
        )
