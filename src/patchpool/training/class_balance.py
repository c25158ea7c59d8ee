"""Whether to treat the classes as equally common, where the options do not say."""

import numpy as np

from patchpool.training import presets
from patchpool.training.calibration import Calibration
from patchpool.training.targets import ClassTargets


def rare_classes(images: np.ndarray) -> np.ndarray:
    """Mark the classes that have some images, but far fewer than the commonest."""
    return (images > 0) & (images <= presets.RARE_SHARE * images.max())


def is_lopsided(images: np.ndarray) -> bool:
    """Whether all classes but one are rare even together, so that plain accuracy means little."""
    return bool(images.sum() - images.max() <= presets.RARE_SHARE * images.max())


def balancing_pays(
    scores: np.ndarray, targets: ClassTargets, plain: Calibration, balanced: Calibration
) -> bool:
    """Whether balancing gains much more balanced accuracy than it loses of plain accuracy."""
    before, after = (
        (scores + each.offsets).argmax(axis=1) == targets.values for each in (plain, balanced)
    )
    gain, change = (
        np.average(1.0 * after - before, weights=each.weights)
        for each in (targets.balanced(), targets)
    )
    return bool(gain > presets.BALANCING_GAIN * max(-change, 0))
