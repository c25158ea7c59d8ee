"""Learning atoms from patches: sampling, whitening and k-means, all respecting a symmetry."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchpool.eigen import leading_axes
from patchpool.features.bank import Bank, ThresholdBank, TriangleBank
from patchpool.features.geometry import permutations
from patchpool.features.winograd import PATCH
from patchpool.threads import run_in_threads
from patchpool.training import presets

_ASSIGNMENT_BLOCK = 4096


def sample_patches(
    pixels: np.ndarray, count: int, margin: int, rng: np.random.Generator
) -> np.ndarray:
    """Cut `count` random patches, (count, 5, 5, bands), from float32 images."""
    if min(pixels.shape[1:3]) < 4 * PATCH:  # Only small images are changed much by their margin.
        pixels = np.pad(pixels, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode="edge")
    windows = sliding_window_view(pixels, (PATCH, PATCH), axis=(1, 2))
    places = tuple(rng.integers(length, size=count) for length in windows.shape[:3])
    return np.ascontiguousarray(windows[places].transpose(0, 2, 3, 1))


def _normalise(rows: np.ndarray, floor: float) -> np.ndarray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + floor)


def _whitening(rows: np.ndarray, orders: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and the ZCA matrix of the patches together with their transformed copies."""
    mean = rows.mean(axis=0, dtype=np.float64)[orders].mean(axis=0)
    centred = rows - mean
    covariance = centred.T @ centred / len(rows)
    covariance = np.mean([covariance[np.ix_(order, order)] for order in orders], axis=0)
    values, vectors = leading_axes(covariance)
    matrix = (vectors / np.sqrt(values + floor)) @ vectors.T
    return mean.astype(np.float32), matrix.astype(np.float32)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-12))


def _cluster(
    points: np.ndarray,
    centres: np.ndarray,
    orders: np.ndarray,
    rounds: int,
    *,
    as_lines: bool,
    threads: int,
) -> np.ndarray:
    """Run k-means in which each centre stands for its whole orbit.

    With `as_lines`, centres are directions and a point joins the one it is most nearly parallel
    to, with either sign. Blocks are summed in order, so the threads do not change the result.
    """
    count, members = len(centres), len(orders)
    undo = np.argsort(orders, axis=1)

    def assign(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        products = block @ expanded.T
        if not as_lines:
            products -= 0.5 * np.square(expanded).sum(axis=1)
        nearest = (np.abs(products) if as_lines else products).argmax(axis=1)
        if as_lines:
            block = block * products[np.arange(len(block)), nearest, None]
        order = np.argsort(nearest, kind="stable")
        used, starts = np.unique(nearest[order], return_index=True)
        sums = np.zeros_like(expanded)
        sums[used] = np.add.reduceat(block[order], starts)
        return sums, np.bincount(nearest // members, minlength=count)

    blocks = np.array_split(points, -(-len(points) // _ASSIGNMENT_BLOCK))
    for _ in range(rounds):
        expanded = (_unit(centres) if as_lines else centres)[:, orders].reshape(count * members, -1)
        parts = run_in_threads(assign, blocks, threads)
        sums = np.sum([part[0] for part in parts], axis=0).reshape(count, members, -1)
        sums = np.take_along_axis(sums, undo[None], axis=2).sum(axis=1)
        sizes = np.sum([part[1] for part in parts], axis=0)[:, None].astype(np.float32)
        centres = np.where(sizes > 0, sums / sizes.clip(1), centres)
    return centres


def learn_bank(
    patches: np.ndarray,
    orbit_count: int,
    rng: np.random.Generator,
    *,
    code: type[Bank],
    normalised: bool = True,
    floors: presets.Floors = presets.FLOORS,
    symmetry: str = "none",
    level: int = 0,
    margin: int = 0,
    rounds: int = 10,
    threads: int = 1,
) -> Bank:
    """Learn a bank from patches (n, 5, 5, bands), with `rounds` of k-means."""
    triangle = code is TriangleBank
    settings: dict[str, Any] = {
        "symmetry": symmetry,
        "normalised": normalised,
        "variance_floor": floors.variance,
        "level": level,
        "margin": margin,
    }
    shape = (orbit_count, *patches.shape[1:])
    orders = permutations(patches.shape[1:], symmetry)
    rows = patches.reshape(len(patches), -1)
    rows = _normalise(rows, floors.variance) if normalised else rows
    mean, whitening = _whitening(
        rows, orders, floors.eigenvalue if normalised else presets.RAW_FLOOR
    )
    points = (rows - mean) @ whitening
    # A flat background gives many equal patches, and one atom is enough for them all.
    _, copies, counts = np.unique(
        points @ points.std(axis=0), return_inverse=True, return_counts=True
    )
    chances = 1 / counts[copies] / len(counts)
    if not triangle:  # A direction is only as clear as its patch is long.
        chances *= np.linalg.norm(points - np.median(points[:2000], axis=0), axis=1) + 1e-6
        chances /= chances.sum()
    starts = rng.choice(len(points), orbit_count, replace=orbit_count > len(points), p=chances)
    centres = _cluster(
        points, points[starts], orders, rounds, as_lines=not triangle, threads=threads
    )
    if triangle:
        atoms = (centres + mean @ whitening).reshape(shape)
        return TriangleBank(atoms=atoms, whitening=whitening, **settings)
    centres = _unit(centres)
    spread = np.sqrt(np.square(points[:4096] @ centres.T).mean(axis=0))
    filters = centres @ whitening / spread.clip(0.05)[:, None]
    reach = np.full((orbit_count, 2), presets.NORMALISED_LIMIT)
    if not normalised:
        reach = rng.uniform(*presets.RAW_LIMITS, size=(orbit_count, 2))
    limits = ((filters @ mean)[:, None] + reach * [1, -1]).astype(np.float32)
    return ThresholdBank(atoms=filters.reshape(shape), limits=limits, **settings)
