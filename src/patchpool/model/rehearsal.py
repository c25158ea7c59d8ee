"""What a model with a rare class remembers of its images, for `partial_fit` to rehearse."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """Coarse features of some images. A row that weighs more than one image is a mean of several.

    Every field is an array, and is stored in the model file under its own name.

    Attributes
    ----------
    codes, steps : (rows, ⌈features / 4⌉) uint8 and (rows,) float32
        Two bits for each value, and the distance between a row's four levels.
    classes, weights : (rows,) int32 and float32
    scores : (rows, classes) float32
        The head's scores, less the offsets.
    lean : (1,) float64
        A class's offset is this times how far the logarithm of its images lies below the mean.
    """

    codes: np.ndarray
    steps: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    lean: np.ndarray

    def shapes(self, features: int, outputs: int) -> dict[str, tuple[int, ...]]:
        """The shape that each array must have."""
        rows = self.steps.size
        sides = {"codes": (rows, -(-features // 4)), "scores": (rows, outputs), "lean": (1,)}
        return dict.fromkeys(("steps", "classes", "weights"), (rows,)) | sides
