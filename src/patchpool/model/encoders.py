"""Each kind of encoder in the file, and the checks that its kernels rely on."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from patchpool.features.bank import Bank, ThresholdBank, TriangleBank
from patchpool.features.covariance import Covariance
from patchpool.features.dense import DenseEncoder, Projection
from patchpool.features.descriptors import LEVELS, STRIDES, descriptor_lengths
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import (
    BLOCK_SIDES,
    MAX_GRID,
    MAX_LEVEL,
    PARTS,
    SYMMETRIES,
    block_fits,
    rectangles,
    shrunk_length,
)
from patchpool.features.pyramid import CELL_LEVELS, MAX_SHRINK, PyramidEncoder
from patchpool.features.winograd import PATCH
from patchpool.images import PixelFormat
from patchpool.stored import Arrays, Stored, is_real, numbered, prefixed, require, under

_MOST_CHANNELS = 1024
_BANK_SETTINGS = ("symmetry", "normalised", "variance_floor", "level", "margin", "block")
_COVARIANCE_SETTINGS = ("level", "symmetry", "ranks")


def _is_whole(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def _check_bank(bank: Bank, pixels: PixelFormat, bands: int, grid: int) -> None:
    count, size = len(bank.atoms), PATCH * PATCH * bands
    require(count and is_real(bank.atoms, count, PATCH, PATCH, bands), "atoms")
    if isinstance(bank, ThresholdBank):
        require(is_real(bank.limits, count, 2), "limits")
    if isinstance(bank, TriangleBank):
        require(is_real(bank.whitening, size, size), "whitening")
    require(bank.symmetry in SYMMETRIES and type(bank.normalised) is bool, "symmetry")
    require(type(bank.variance_floor) is float and 1 <= bank.variance_floor <= 255**2, "floor")
    require(_is_whole(bank.level, 0, MAX_LEVEL) and _is_whole(bank.margin, 0, PATCH), "geometry")
    sides = tuple(shrunk_length(side, bank.level) for side in (pixels.height, pixels.width))
    require(type(bank.block) is int and bank.block in BLOCK_SIDES, "geometry")
    require(block_fits(sides, bank.margin, grid, bank.block), "size")
    require(min(sides) + 2 * bank.margin >= PATCH, "size")


def _check_covariance(covariance: Covariance, extractor: Extractor) -> None:
    banks = [bank for bank in extractor.banks if bank.level == covariance.level]
    shared = {(type(bank), bank.symmetry, bank.margin, bank.block) for bank in banks}
    require(len(shared) == 1 and shared.pop()[:2] == (ThresholdBank, covariance.symmetry), "levels")
    parts, maps, ranks = (
        PARTS[covariance.symmetry],
        2 * sum(len(bank.atoms) for bank in banks),
        covariance.ranks,
    )
    require(
        len(ranks) == len(parts) and all(_is_whole(rank, 0, _MOST_CHANNELS) for rank in ranks),
        "ranks",
    )
    require(sum(ranks) and is_real(covariance.axes, len(parts[-1][0]) * maps, sum(ranks)), "axes")
    require(is_real(covariance.centre, maps) and covariance.centre.dtype == np.float32, "axes")
    require(0 < len(covariance.boxes) <= len(rectangles(extractor.grid)), "regions")
    _check_boxes(covariance.boxes, extractor.grid)


def _check_boxes(boxes: np.ndarray, grid: int) -> None:
    require(boxes.shape == (len(boxes), 4) and boxes.dtype == np.int64, "regions")
    starts, stops = boxes[:, :2], boxes[:, 2:]
    require(((starts >= 0) & (starts < stops) & (stops <= grid)).all(), "regions")


def _settings(parts: Sequence[Any], names: Sequence[str]) -> list[dict[str, Any]]:
    return [{name: getattr(part, name) for name in names} for part in parts]


def _load_banks(
    record: dict[str, Any], arrays: Arrays, pixels: PixelFormat, axes: np.ndarray | None, grid: int
) -> tuple[Bank, ...]:
    """Build the banks, and check them against the images, whose bands any `axes` reduce."""
    bands = pixels.bands if axes is None else axes.shape[-1]
    require(
        axes is None or (is_real(axes, pixels.bands, bands) and axes.dtype == "f4"), "band axes"
    )
    owns = (under(f"banks.{at}", arrays) | each for at, each in enumerate(record["banks"]))
    banks = tuple((TriangleBank if "whitening" in own else ThresholdBank)(**own) for own in owns)
    require(banks and _is_whole(grid, 1, MAX_GRID), "grid")
    for bank in banks:
        _check_bank(bank, pixels, bands, grid)
    return banks


@singledispatch
def stored_encoder(encoder: object) -> Stored:
    """Give an encoder's part of the file. Each kind registers its own way."""
    raise NotImplementedError


@stored_encoder.register
def _stored_pooled(encoder: Encoder) -> Stored:
    extractor, features = encoder.extractor, encoder.features
    record = {
        "encoder": "pooled",
        "banks": _settings(extractor.banks, _BANK_SETTINGS),
        "covariances": _settings(extractor.covariances, _COVARIANCE_SETTINGS),
        "grid": extractor.grid,
        "kinds": extractor.kinds,
    }
    arrays: Arrays = {
        "features.sources": features.sources.astype(np.int32),
        "features.boxes": features.boxes.astype(np.uint8),
    }
    arrays |= numbered("banks", extractor.banks) | numbered("covariances", extractor.covariances)
    return Stored(record, arrays | prefixed("extractor", extractor))


def _load_pooled(record: dict[str, Any], arrays: Arrays, pixels: PixelFormat) -> Encoder:
    axes, grid, kinds = arrays.get("extractor.band_axes"), record["grid"], tuple(record["kinds"])
    require(kinds and set(kinds) <= {"max", "mean"}, "kinds of pooling")
    covariances = tuple(
        Covariance(**under(f"covariances.{at}", arrays), **own | {"ranks": tuple(own["ranks"])})
        for at, own in enumerate(record["covariances"])
    )
    banks = _load_banks(record, arrays, pixels, axes, grid)
    extractor = Extractor(banks, grid, kinds, covariances, axes)
    require(len({each.level for each in covariances}) == len(covariances), "levels")
    for covariance in covariances:
        _check_covariance(covariance, extractor)
    sources, boxes = (arrays[f"features.{name}"].astype(np.int64) for name in ("sources", "boxes"))
    require(sources.shape == (len(boxes),), "features")
    require(((sources >= 0) & (sources < len(extractor.sources.kind))).all(), "features")
    _check_boxes(boxes, grid)
    return Encoder(pixels, extractor, Features(sources, boxes))


@stored_encoder.register
def _stored_dense(encoder: DenseEncoder) -> Stored:
    record = {
        "encoder": "dense",
        "banks": _settings(encoder.banks, _BANK_SETTINGS),
        "view": encoder.view,
        "reach": encoder.reach,
        "level": encoder.brightness,
    }
    arrays = numbered("banks", encoder.banks) | numbered("mixtures", encoder.projections)
    return Stored(record, arrays | prefixed("detector", encoder))


def _load_dense(record: dict[str, Any], arrays: Arrays, pixels: PixelFormat) -> DenseEncoder:
    axes, ignore = arrays.get("detector.band_axes"), arrays.get("detector.ignore")
    view, brightness = record["view"] and tuple(record["view"]), record["level"]
    require(not (pixels.height % STRIDES[-1] or pixels.width % STRIDES[-1] or pixels.frame), "size")
    reach = float(record["reach"])
    require(reach > 0 and (brightness is None or 0 < brightness < 1e6), "settings")
    if view is not None:
        sides = range(2 * STRIDES[-1], 2 * (pixels.height + pixels.width), STRIDES[-1])
        require(
            len(view) == 2 and all(type(side) is int and side in sides for side in view), "view"
        )
    if ignore is not None:
        fits = is_real(ignore, pixels.height, pixels.width) and ignore.dtype == bool
        require(fits and 0 < ignore.mean() < 1, "places to ignore")
    banks = _load_banks(record, arrays, pixels, axes, 1)
    found = {(type(bank), bank.margin, bank.block, bank.symmetry, bank.level) for bank in banks}
    require(found == {(ThresholdBank, 2, 1, "none", level) for level in range(LEVELS)}, "banks")
    projections = tuple(
        Projection.load(f"mixtures.{at}", arrays, values=length)
        for at, length in enumerate(descriptor_lengths(banks))
    )
    return DenseEncoder(pixels, banks, projections, view, brightness, axes, ignore, reach)


@stored_encoder.register
def _stored_pyramid(encoder: PyramidEncoder) -> Stored:
    banks = _settings(encoder.banks, _BANK_SETTINGS)
    record = {
        "encoder": "pyramid",
        "banks": banks,
        "depth": encoder.depth,
        "shrink": encoder.shrink,
    }
    return Stored(record, numbered("banks", encoder.banks) | prefixed("pyramid", encoder))


def _load_pyramid(record: dict[str, Any], arrays: Arrays, pixels: PixelFormat) -> PyramidEncoder:
    axes, depth, shrink = arrays.get("pyramid.band_axes"), record["depth"], record["shrink"]
    require(_is_whole(depth, 0, MAX_LEVEL) and _is_whole(shrink, 0, MAX_SHRINK), "levels")
    require(not (pixels.frame or pixels.crop), "size")
    banks = _load_banks(record, arrays, pixels.resized(1 << depth, 1 << depth), axes, 1)
    found = [(type(bank), bank.margin, bank.block, bank.level) for bank in banks]
    wanted = [(ThresholdBank, 2, 1, level) for level in range(depth - CELL_LEVELS + 1)]
    require(found == wanted[: len(found)], "banks")
    return PyramidEncoder(pixels, banks, depth, shrink, axes)


ENCODER_LOADERS: dict[str, Any] = {
    "pooled": _load_pooled,
    "dense": _load_dense,
    "pyramid": _load_pyramid,
}
