"""What a model remembers of its images: which they were, and enough to go on learning."""

from dataclasses import dataclass

import numpy as np

from patchpool.stored import ArrayPart, shaped

_MOST_REMEMBERED = 4096


def remember(remembered: np.ndarray | None, fingerprints: np.ndarray) -> np.ndarray:
    """Keep the least fingerprints: a fair sample, with none missing below its last."""
    return np.union1d(fingerprints[:0] if remembered is None else remembered, fingerprints)[
        :_MOST_REMEMBERED
    ]


def is_full(remembered: np.ndarray) -> bool:
    """Whether there is no room to remember one more image."""
    return len(remembered) == _MOST_REMEMBERED


def seen_share(remembered: np.ndarray | None, fingerprints: np.ndarray) -> float:
    """Estimate the share of some images that were training images."""
    if remembered is None:
        return 0
    if is_full(remembered):
        fingerprints = fingerprints[fingerprints <= remembered[-1]]
    return float(np.isin(fingerprints, remembered).sum() / max(len(fingerprints), 1))


@dataclass(frozen=True, eq=False)
class Stream(ArrayPart):
    """Sums over the images given to `partial_fit`, of a size that does not grow with them."""

    # The leading eigenvectors and eigenvalues of the normalised features' second moment.
    axes: np.ndarray = shaped("rank features")
    variances: np.ndarray = shaped("rank")
    pending: np.ndarray = shaped("rows features")  # The latest images, which those do not reflect.
    sketched: np.ndarray = shaped("1")  # How many images they do reflect.
    covariance: np.ndarray = shaped("features outputs")  # Sums of a feature times a score.
    curvature: np.ndarray = shaped("1")  # The sum of the loss's second derivatives.
    # Each class's weight in training, in the whole stream, and in its latest part.
    trained: np.ndarray = shaped("outputs")
    streamed: np.ndarray = shaped("outputs")
    recent: np.ndarray = shaped("outputs")
    usual_errors: np.ndarray = shaped("outputs")  # Each class's expected rate of errors.
    recent_errors: np.ndarray = shaped("outputs")  # The part of `recent` that was answered wrongly.


@dataclass(frozen=True, eq=False)
class Rehearsal(ArrayPart):
    """Coarse features of some images. A row that outweighs one image is a mean of several."""

    codes: np.ndarray = shaped("rows bytes", "uint8")  # Two bits for each feature.
    steps: np.ndarray = shaped("rows")  # The distance between a row's four values.
    classes: np.ndarray = shaped("rows", "int32")
    weights: np.ndarray = shaped("rows")
    scores: np.ndarray = shaped("rows outputs")  # The head's, less the logit adjustment.
    adjustment: np.ndarray = shaped("1", stored_as="lean")  # Times each class's rarity.
