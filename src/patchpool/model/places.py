"""What good images show at each place of one grid.

A mixture asks whether a cell is seen anywhere, so bare ground where print should be looks usual to
it. These ask whether it is seen here.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.stored import ArrayPart, shaped

PLACE_GRIDS = (1, 2)  # The finest grid is too fine for parts that lie a little differently.


@dataclass(frozen=True, eq=False)
class Places(ArrayPart):
    """A few prototypes of each cell's leading axes."""

    prototypes: np.ndarray = shaped("cells prototypes axes", "float16")
    usual: np.ndarray = shaped("cells", "float32")  # The distance in good images, at each place.
    spread: np.ndarray = shaped("cells", "float32")

    @cached_property
    def exact(self) -> np.ndarray:
        """The prototypes in float32."""
        return self.prototypes.astype(np.float32)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Say how far each cell is from its nearest prototype, in spreads above the usual."""
        gaps = self.exact - points[:, None, : self.prototypes.shape[2]]
        nearest = np.sqrt(np.einsum("cpa,cpa->cp", gaps, gaps).min(axis=1))
        return (nearest - self.usual) / self.spread
