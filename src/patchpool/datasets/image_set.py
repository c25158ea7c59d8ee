"""Images that are decoded once at one size and cut into shards."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features
from patchpool.images import Images, PixelFormat, is_grey, load_pixels
from patchpool.images.batches import Rows, gather, warn_of_pages
from patchpool.images.fingerprints import fingerprints, signatures
from patchpool.images.intensity_range import admitting_all
from patchpool.shards import Arrays, Executor, Shards
from patchpool.simd import pack, padded, unpack

_LARGEST_SHARD = 256
_SMALLEST_SHARD = 32
_FEWEST_SHARDS = 8
_SHARD_PIXELS = 2**26  # Before resizing. A shard is what Ctrl-C waits for.

Further = Callable[[np.ndarray], np.ndarray]


def cut_shards(count: int, native_pixels: int) -> list[np.ndarray]:
    """Give each shard a run of images, shuffled so that its first few are a fair sample."""
    size = min(_LARGEST_SHARD, count // _FEWEST_SHARDS, _SHARD_PIXELS // native_pixels)
    size = padded(max(size, _SMALLEST_SHARD))
    rng = np.random.default_rng(0)
    return [start + rng.permutation(min(size, count - start)) for start in range(0, count, size)]


def _load(images: Images, pixel_format: PixelFormat, training: bool) -> Arrays:
    loaded = load_pixels(images, pixel_format, training=training)
    return {
        "pixels": np.array(loaded.pixels),
        "extremes": loaded.extremes,
        "sizes": loaded.sizes,
        "paged": np.isin(np.arange(len(images)), loaded.with_more_pages),
        "failed": np.array(list(loaded.failures), np.int64),
        "reasons": np.array(list(loaded.failures.values()), str),
    }


def _describe(shard: Arrays) -> Rows:
    """Give each image's fingerprint, and whether the whole shard is grey."""
    hashes = fingerprints(shard["pixels"])
    failures = dict(zip(shard["failed"].tolist(), shard["reasons"].tolist(), strict=True))
    return Rows(np.c_[hashes, np.full_like(hashes, is_grey(shard["pixels"]))], failures)


def _signatures(shard: Arrays, size: PixelFormat) -> np.ndarray:
    return signatures(shard["pixels"], size).T


def _paged(shard: Arrays) -> np.ndarray:
    return shard["paged"]


def _extremes(shard: Arrays) -> np.ndarray:
    return shard["extremes"].T


def _pick(shard: Arrays, positions: np.ndarray) -> np.ndarray:
    return shard["pixels"][positions]


def _cells(shard: Arrays, pixel_format: PixelFormat, extractor: Extractor) -> Arrays:
    return {"cells": extractor.cells(pixel_format.to_working(shard["pixels"]), np.uint16)}


def _features(shard: Arrays, encoder: Encoder, further: Further | None) -> Arrays:
    packed = encoder.lanes(shard["pixels"], np.uint16)
    return {"features": np.vstack([packed, pack(further(unpack(packed)))]) if further else packed}


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Pixel shards. `members[s][i]` is the position in the whole set of lane i of shard s."""

    executor: Executor
    source: Images
    native_size: tuple[int, int]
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
        native_size: tuple[int, int],
        *,
        training: bool = True,
    ) -> "ImageSet":
        """Decode every image. Those that fail are blank, and listed in `failures`."""
        members = cut_shards(len(images), native_size[0] * native_size[1])
        runs, order = [images.take(own) for own in members], np.concatenate(members)
        pixels = executor.store(
            _load, runs, label="Reading images", pixel_format=pixel_format, training=training
        )
        described = gather(executor.stream(_describe, pixels), len(images))
        hashes, grey = described.values[order.argsort()].T
        failures = dict(sorted((int(order[at]), why) for at, why in described.failures.items()))
        parts = members, pixels, hashes, failures, bool(grey.all())
        return cls(executor, images, native_size, pixel_format, *parts)

    def signatures(self) -> np.ndarray:
        """Describe every image so that its near copies can be found: (images, values)."""
        return self.join(self.executor.stream(_signatures, self.pixels, size=self.pixel_format)).T

    def warn_of_pages(self) -> None:
        """Name the files that have pages or frames that were not used."""
        paged = self.join(self.executor.stream(_paged, self.pixels))
        warn_of_pages(self.source.take(paged).names)

    def admitted(self) -> "ImageSet":
        """Widen the format's check on scale, which came from a sample, to pass every image."""
        extremes = self.join(self.executor.stream(_extremes, self.pixels)).T
        scale = admitting_all(self.pixel_format.scale, extremes, self.source.names)
        return replace(self, pixel_format=replace(self.pixel_format, scale=scale))

    def reloaded(self, size: PixelFormat, indices: np.ndarray | None = None) -> "ImageSet":
        """Decode the images, or some of them, again at another size."""
        images = self.source if indices is None else self.source.take(indices)
        return ImageSet.load(self.executor, images, size, self.native_size)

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

    def cells(self, extractor: Extractor) -> Shards:
        """Store every image's packed cells."""
        return self._store(_cells, pixel_format=self.pixel_format, extractor=extractor)

    def features(
        self, extractor: Extractor, features: Features, further: Further | None = None
    ) -> Shards:
        """Store every image's packed features, then any `further` ones that are made of those."""
        return self._store(
            _features, encoder=Encoder(self.pixel_format, extractor, features), further=further
        )

    def _store(self, function: Callable[..., Arrays], **shared: Any) -> Shards:
        digest = hashlib.sha256(self.fingerprints[np.concatenate(self.members)].tobytes())
        for part in _contents(tuple(shared.values())):
            digest.update(part)
        key = digest.hexdigest()
        return self.executor.store(function, self.pixels, label="Encoding", key=key, **shared)


def _contents(value: Any) -> Iterator[bytes]:
    """Spell out arrays, plain values, and tuples and dataclasses of them."""
    if is_dataclass(value):
        value = tuple(getattr(value, each.name) for each in fields(value))
    if isinstance(value, tuple):
        yield from (part for each in value for part in _contents(each))
    else:
        yield value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
