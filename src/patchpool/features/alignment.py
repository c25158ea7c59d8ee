"""Turning a part that lies at any angle, so that it always lies the same way."""

import numpy as np

from patchpool.features.geometry import image_levels
from patchpool.jit import kernel

POSE_LEVEL = 2  # A part's outline is judged on the image halved this many times.
FOREGROUND_SLOPE, TINY = 2.5, 1e-6


def centred_places(height: int, width: int, step: int) -> np.ndarray:
    """The (y, x) of the middles of squares of `step` pixels, from the image's centre: (2, n)."""
    places = np.indices((height, width), np.float32).reshape(2, -1)
    return (places - (np.array([[height], [width]], np.float32) - 1) / 2) * step


def border_shares(height: int, width: int) -> np.ndarray:
    """Weights (height·width,) that average an image's outermost pixels."""
    border = np.ones((height, width), np.float32)
    border[1:-1, 1:-1] = 0
    return border.ravel() / border.sum()


def foreground(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give places (2, n), and how surely each is on the part: whatever differs from the border."""
    small = image_levels(image[None], None, POSE_LEVEL)[-1][0]
    values = small.reshape(-1, small.shape[2])
    apart = np.abs(values - border_shares(*small.shape[:2]) @ values).sum(axis=1)
    usual = np.square(apart).sum() / (apart.sum() + TINY) + TINY
    places = centred_places(small.shape[0], small.shape[1], 2**POSE_LEVEL)
    return places, (FOREGROUND_SLOPE * apart / usual - 1).clip(TINY, 1)


def find_pose(image: np.ndarray, reach: float) -> np.ndarray:
    """Give the (2, 3) map from (y, x, 1) in the turned image to `image`, both from their centres.

    The part's long axis goes across, and its third moment says which end goes to the right.
    Nothing counts that is farther than `reach` from its centre, or a chip in a corner would tip it.
    """
    places, weights = foreground(image)
    offsets = places - (places @ weights / weights.sum())[:, None]
    weights = (weights * (np.hypot(*offsets) < reach)).clip(TINY)
    weights /= weights.sum()
    places = places - (centre := places @ weights)[:, None]
    (down, both), (_, across) = moments = (places * weights) @ places.T
    least = (down + across) / 2 - np.hypot((down - across) / 2, both)
    skew = places @ (weights * np.square(places).sum(axis=0))
    axis = moments @ skew - least * skew + TINY
    sine, cosine = axis / np.hypot(*axis)
    return np.array([[cosine, sine, centre[0]], [-sine, cosine, centre[1]]], np.float32)


def undoing(pose: np.ndarray, step: int) -> np.ndarray:
    """The pose that turns a map back, if its cells are `step` pixels wide."""
    return np.c_[pose[:, :2].T, pose[:, :2].T @ pose[:, 2] / -step]


@kernel
def _sample(image: np.ndarray, pose: np.ndarray, out: np.ndarray) -> None:
    height, width, bands = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            down, across = row - (out.shape[0] - 1) / 2, column - (out.shape[1] - 1) / 2
            y = pose[0, 0] * down + pose[0, 1] * across + pose[0, 2] + middle_y
            x = pose[1, 0] * down + pose[1, 1] * across + pose[1, 2] + middle_x
            y, x = (min(y, height - 1) if y > 0 else 0), (min(x, width - 1) if x > 0 else 0)
            top, left = int(y), int(x)
            bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
            low, far = np.float32(y - top), np.float32(x - left)
            for band in range(bands):
                above = image[top, left, band] * (1 - far) + image[top, right, band] * far
                below = image[bottom, left, band] * (1 - far) + image[bottom, right, band] * far
                out[row, column, band] = above + (below - above) * low


def turned(image: np.ndarray, pose: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Sample a float32 image (H, W, bands) bilinearly at a `size`, repeating its edges outwards."""
    out = np.empty((size[0], size[1], image.shape[2]), np.float32)
    _sample(np.ascontiguousarray(image, np.float32), np.ascontiguousarray(pose, np.float32), out)
    return out
