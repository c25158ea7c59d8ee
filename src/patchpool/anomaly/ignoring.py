"""Reading the mask of the places that never count."""

from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation

from patchpool.datasets.masks import marked_pixels
from patchpool.errors import DataError
from patchpool.images import PixelFormat
from patchpool.images.inputs import as_images
from patchpool.images.placement import resized
from patchpool.messages import naming

_SHAPE_TOLERANCE = 0.1
_BLEED = 2  # Working pixels, over which resizing spreads what is ignored.


def read_ignored(mask: Any) -> tuple[str, np.ndarray]:
    """Name a mask that is given as a file or an array, and find the pixels that it marks."""
    if isinstance(mask, np.ndarray):
        name, mask = "`ignore`", (mask != 0) * np.uint8(255)
    else:
        name = str(mask)
    with naming(name):
        (entry,) = as_images([mask]).entries()
        return name, marked_pixels(entry.picture().flattened(backdrop=0))


def working_mask(
    name: str, marked: np.ndarray, size: PixelFormat, native: tuple[int, int]
) -> np.ndarray:
    """Bring a mask of whole frames to the working size. `native` is a cropped image's size."""
    with naming(name):
        own = marked[size.window(*marked.shape)]
        if abs(np.log(len(own) * native[1] / (own.shape[1] * native[0]))) > _SHAPE_TOLERANCE:
            raise DataError(
                f"it is {marked.shape[1]}×{len(marked)} pixels, and the images have another shape, "
                f"{native[1]}×{native[0]}"
            )
        ignore = binary_dilation(resized(own, size.height, size.width) > 0, np.ones((3, 3)), _BLEED)
        if ignore.all() or not ignore.any():
            raise DataError(
                f"it marks {'all' if ignore.all() else 'none'} of the frame. Make the places to "
                "ignore white, and the rest black"
            )
    return ignore
