"""Principal axes: of a level's blocks, for its covariance, and of an image's many bands."""

import numpy as np

from patchpool.eigen import leading_axes
from patchpool.features.covariance import Covariance, block_sums, hadamard_copies
from patchpool.features.extractor import Extractor
from patchpool.features.geometry import PARTS, SYMMETRIES
from patchpool.simd import LANES
from patchpool.training import presets

_BLOCKS = 24_000
_FEWEST_IMAGES = 48
_BAND_PIXELS = 20_000


def _rooted_blocks(extractor: Extractor, levels: list[np.ndarray], level: int) -> np.ndarray:
    """Sample blocks from images spread over the set: (blocks, maps)."""
    count, height, width, _ = levels[level].shape
    side = next(bank.block for bank in extractor.banks if bank.level == level)
    each = max(height * width // side**2, 1)
    step = max(count // max(_BLOCKS // each, _FEWEST_IMAGES), 1)
    stride = max(count // step * each // _BLOCKS, 1) | 1  # Odd, to visit every row and column.
    codings, parts = extractor.codings([pixels[::step] for pixels in levels], level), []
    for start, blocks in block_sums(codings):
        flat = blocks.reshape(len(blocks), -1, *blocks.shape[3:])
        lanes = flat[:, start // LANES % min(stride, flat.shape[1]) :: stride].transpose(0, 3, 1, 2)
        real = lanes.reshape(-1, *lanes.shape[2:])[: codings[0].lanes - start]
        parts.append(np.sqrt(real).reshape(-1, real.shape[2]))
    return np.concatenate(parts)


def learn_covariance(
    extractor: Extractor, levels: list[np.ndarray], level: int, entries: int, boxes: np.ndarray
) -> Covariance:
    """Keep the leading axes, of whichever parts, that give a region about `entries` features."""
    symmetry = extractor.banks[0].symmetry
    roots, members = _rooted_blocks(extractor, levels, level), SYMMETRIES[symmetry]
    centre = roots.mean(axis=0).reshape(-1, members, 2).sum(axis=1).ravel()
    spectra = []
    for copies in hadamard_copies(roots, centre, symmetry):
        rows = copies.reshape(-1, copies.shape[2])
        spectra.append(leading_axes(rows.T @ rows / len(rows), int((2 * entries) ** 0.5)))
    # Each further axis of a part adds one more entry than the last did.
    order = np.argsort(-np.concatenate([values for values, _ in spectra]), kind="stable")
    costs = np.concatenate([1 + np.arange(len(values)) for values, _ in spectra])[order]
    owners = np.repeat(np.arange(len(spectra)), [len(values) for values, _ in spectra])[order]
    ranks = np.bincount(owners[np.cumsum(costs) <= entries], minlength=len(spectra))

    axes = np.zeros((len(PARTS[symmetry][-1][0]) * len(centre), ranks.sum()), np.float32)
    floor, trace = 1e-5 * max(values[0] for values, _ in spectra) + 1e-6, 1e-6
    for part, (values, vectors), rank, end in zip(
        PARTS[symmetry], spectra, ranks, np.cumsum(ranks), strict=True
    ):
        gains = (values[:rank] + floor) ** (-presets.AXIS_WHITENING / 2)
        axes[: len(vectors), end - rank : end] = vectors[:, :rank] * gains
        trace += len(part) * (values[:rank] + floor) @ gains**2
    axes /= np.sqrt(trace)  # The kernel's floor is set for a typical trace of 1.
    return Covariance(level, symmetry, tuple(ranks.tolist()), centre, axes, boxes)


def learn_band_axes(pixels: np.ndarray) -> np.ndarray | None:
    """Reduce the many bands of float32 images to a few axes, (bands, axes), or leave a few alone.

    The spread of the images' means counts as much as that of their pixels, since a faint
    difference between whole images would otherwise be lost among the pixels' noise.
    """
    bands = pixels.shape[3]
    if bands <= presets.MOST_BANDS:
        return None
    flat, scatter = pixels.reshape(-1, bands), np.zeros((bands, bands))
    for rows in (flat[:: len(flat) // _BAND_PIXELS | 1], pixels.mean(axis=(1, 2))):
        own = np.cov(rows, rowvar=False, bias=True)
        scatter += own / (np.trace(own) + 1e-12)
    axes = leading_axes(scatter, presets.MOST_BANDS)[1]
    return np.ascontiguousarray(axes * np.sqrt(presets.MOST_BANDS / bands), np.float32)
