"""Flaws painted on good images, so that a detector can learn with no real flaw."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from patchpool.features.geometry import image_levels

# The least and greatest radius of each kind, as shares of the image's side. None is wide: distances
# show those well enough, and a network that learned them took the stains of good parts for flaws.
_RADII = {
    "spot": (0.008, 0.03),
    "crack": (0.04, 0.2),
    "moved": (0.02, 0.06),
    "bent": (0.025, 0.06),
    "hairline": (0.08, 0.35),
    "erased": (0.02, 0.1),
}
KINDS = tuple(_RADII)
_DARK = 30  # A dark mark would not show on a darker ground.


def _ground(image: np.ndarray) -> np.ndarray:
    return np.median(np.r_[image[0], image[-1], image[:, 0], image[:, -1]], axis=0)


def _places(image: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Pick pixels, most likely where the image has detail or differs from its border."""
    small = image_levels(image[None], None, 2)[-1][0]
    grey, step = small.mean(axis=2), len(image) // len(small)
    detail = ndimage.uniform_filter(np.hypot(*np.gradient(grey)), 5)
    apart = np.abs(grey - _ground(grey))
    interest = detail / (detail.mean() + 1e-6) + apart / (apart.mean() + 1e-6)
    totals = np.cumsum(interest.clip(0) ** 3 + 1e-6, dtype=float)
    chosen = np.searchsorted(totals, rng.random(count) * totals[-1])
    return step * np.transpose(np.unravel_index(chosen, grey.shape)) + rng.integers(
        step, size=(count, 2)
    )


def _blob(
    offsets: np.ndarray, radius: float, softness: float, rng: np.random.Generator
) -> np.ndarray:
    """A ragged oval, from 1 inside to 0 outside."""
    angles, reach = np.arctan2(*offsets), np.ones_like(offsets[0])
    for lobes in (2, 3, 5):
        reach += rng.uniform(0, 0.7 / lobes) * np.cos(lobes * angles + rng.uniform(0, 7))
    return ((radius * reach - np.hypot(*offsets)) / softness + 0.5).clip(0, 1)


def _line(offsets: np.ndarray, length: float, side: float, rng: np.random.Generator) -> np.ndarray:
    turn, width = rng.uniform(0, np.pi), side * rng.uniform(0.002, 0.005)
    along, across = np.tensordot(
        np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]], np.float32),
        offsets,
        1,
    )
    for waves in (1, 3, 7):
        across += (
            rng.uniform(0, 0.12 / waves)
            * length
            * np.sin(2 * waves * along / length + rng.uniform(0, 7))
        )
    return (width + 0.5 - np.abs(across)).clip(0, 1) * (np.abs(along) < length)


def _add_flaw(
    image: np.ndarray, kind: str, centre: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    side = float(np.sqrt(image[..., 0].size))
    radius = side * float(np.exp(rng.uniform(*np.log(_RADII[kind]))))
    window = tuple(
        slice(max(at - int(2 * radius) - 3, 0), at + int(2 * radius) + 3) for at in centre
    )
    part, corner = image[window], np.array([each.start for each in window])
    offsets = (
        np.indices(part.shape[:2], np.float32) + (corner - centre).astype(np.float32)[:, None, None]
    )
    heading, tint = (
        rng.uniform(0, 2 * np.pi),
        1 + rng.normal(0, 0.04, image.shape[2]) * (image.shape[2] > 1),
    )

    def moved(distance: np.ndarray | float) -> np.ndarray:
        places = [
            offsets[axis] + centre[axis] + distance * np.cos(heading + axis * np.pi / 2)
            for axis in (0, 1)
        ]
        planes = np.moveaxis(image, 2, 0)
        return np.dstack(
            [ndimage.map_coordinates(each, places, order=1, mode="mirror") for each in planes]
        )

    if kind in ("spot", "crack"):
        share = (
            _line(offsets, radius, side, rng)
            if kind == "crack"
            else _blob(offsets, radius, 1.5, rng)
        )
        contrast = rng.uniform(0.3, 0.8)
        darker = rng.random() < (0.7 if part.mean() > _DARK else 0.2)
        changed = tint * (
            part * (1 - contrast)
            if darker
            else part + contrast * max(image[::8, ::8].mean(), _DARK)
        )
    elif kind == "moved":
        share, changed = _blob(offsets, radius, 2, rng), moved(side * rng.uniform(0.04, 0.15))
    elif kind == "bent":
        pull = _blob(offsets, radius, radius, rng)
        share, changed = (3 * pull).clip(0, 1), moved(pull * radius * rng.uniform(0.4, 0.8))
    elif kind == "hairline":  # Long, soft and faint, and deeper in some places than others.
        share = ndimage.gaussian_filter(_line(offsets, radius, side, rng), rng.uniform(0.5, 1.5))
        share /= share.max() + 1e-6
        depth = 1 + 0.4 * np.sin(np.tensordot(rng.uniform(0.03, 0.2, 2), offsets, 1) + heading)
        changed = part * (
            1 + rng.choice([-1, -1, -1, 1]) * rng.uniform(0.15, 0.5) * depth[..., None]
        )
    else:
        share, changed = _blob(offsets, radius, 2, rng), _ground(image)
    brightest, mask = max(part.max(), 255), np.zeros(image.shape[:2], bool)
    part += share[..., None] * (np.minimum(changed, brightest) - part)
    mask[window] = share > 0.3
    return mask


def make_flaws(
    image: np.ndarray, kinds: Sequence[str], rng: np.random.Generator
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Give a copy of a working image (H, W, bands) with flaws of these kinds, and their masks."""
    flawed, places = image.copy(), _places(image, len(kinds), rng)
    return flawed, [
        _add_flaw(flawed, kind, at, rng) for kind, at in zip(kinds, places, strict=True)
    ]
