"""What `partial_fit` remembers of the images that it has been given."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Stream:
    """Sums over a stream of labelled images, of a size that does not grow with it.

    Every field is an array, and is stored in the model file under its own name.

    Attributes
    ----------
    axes, variances : (rank, features) and (rank,) float32
        The leading eigenvectors and eigenvalues of the normalised features' second moment.
    pending : (rows, features) float32
        The latest images' normalised features, which `axes` do not yet reflect.
    sketched : (1,) float64
        How many images `axes` reflect.
    covariance : (features, outputs) float32
        The sum of each normalised feature times each score.
    curvature : (1,) float64
        The sum of the loss's second derivatives.
    trained, streamed, recent : (outputs,) float64
        Each class's weight in training, in the whole stream, and in its latest part.
    usual_errors, recent_errors : (outputs,) float64
        Each class's expected error rate, and the part of `recent` that was answered wrongly.
    """

    axes: np.ndarray
    variances: np.ndarray
    pending: np.ndarray
    sketched: np.ndarray
    covariance: np.ndarray
    curvature: np.ndarray
    trained: np.ndarray
    streamed: np.ndarray
    recent: np.ndarray
    usual_errors: np.ndarray
    recent_errors: np.ndarray

    def shapes(self, features: int, outputs: int) -> dict[str, tuple[int, ...]]:
        """The shape that each array must have."""
        by_class = ("trained", "streamed", "recent", "usual_errors", "recent_errors")
        return dict.fromkeys(by_class, (outputs,)) | {
            "axes": (self.variances.size, features),
            "variances": (self.variances.size,),
            "pending": (len(self.pending), features),
            "sketched": (1,),
            "covariance": (features, outputs),
            "curvature": (1,),
        }
