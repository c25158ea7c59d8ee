"""The random forest that stands in for ilastik. Masks hold class numbers, and 255 for no label."""

from collections.abc import Sequence

import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

UNLABELLED = 255
PIXELS, TREES = 40_000, 50


def labelled_places(masks: Sequence[np.ndarray], most: int) -> list[np.ndarray]:
    """Draw up to `most` labelled pixels in all, and give their flat places in each mask."""
    rng, places = np.random.default_rng(0), [np.flatnonzero(m != UNLABELLED) for m in masks]
    share = most / sum(map(len, places))
    return [own[rng.random(len(own)) < share] for own in places]


class Forest:
    name = "Random forest"

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self.forest = RandomForestClassifier(TREES, n_jobs=threads, random_state=0)

    def features(self, image: np.ndarray) -> np.ndarray:
        """Describe each pixel of an image (H, W, bands): (H·W, features)."""
        found = multiscale_basic_features(
            image, sigma_min=0.5, sigma_max=16, channel_axis=2, workers=self.threads
        )
        return found.reshape(-1, found.shape[2])

    def fit(self, images: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> None:
        drawn = list(zip(images, masks, labelled_places(masks, PIXELS), strict=True))
        rows = np.vstack([self.features(image)[own] for image, _, own in drawn if len(own)])
        self.forest.fit(rows, np.concatenate([mask.ravel()[own] for _, mask, own in drawn]))

    def predict(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self.forest.predict(self.features(each)).reshape(each.shape[:2]) for each in images]
