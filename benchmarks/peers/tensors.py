"""From arrays of pixels to the batches that the PyTorch peers take."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.nn import functional

IMAGENET_MEAN = 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
IMAGENET_DEVIATION = 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
# For the shallow peers: on validation images, 128 px beat 64 px, but enlarging gained nothing.
LARGEST_WORKING_SIZE = 128


def working_size(images: np.ndarray) -> int:
    """Return the side of the square to which the shallow peers resize `images`."""
    return min(*images.shape[1:3], LARGEST_WORKING_SIZE)


def as_tensor(images: np.ndarray, size: int | None = None) -> torch.Tensor:
    """View (N, H, W, 3) pixels as a channels-last (N, 3, H, W) tensor, resized if asked."""
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2)
    if size is None or pixels.shape[2:] == (size, size):
        return pixels
    # Resizing before the conversion to floats takes PyTorch's vectorised uint8 path.
    return functional.interpolate(pixels, (size, size), mode="bicubic", antialias=True)


def standardise(pixels: torch.Tensor) -> torch.Tensor:
    """Centre and scale each channel by the usual constants for photographs."""
    return (pixels - IMAGENET_MEAN).div_(IMAGENET_DEVIATION)


def batches_of(images: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Cut an array or a list of images into batches. Images of mixed shapes go one at a time."""
    for start in range(0, len(images), size):
        batch = images[start : start + size]
        if isinstance(batch, np.ndarray):
            yield batch
        elif len({image.shape for image in batch}) == 1:
            yield np.stack(batch)
        else:
            yield from (image[None] for image in batch)


@torch.inference_mode()
def map_batches(
    function: Callable[[torch.Tensor], torch.Tensor],
    images: np.ndarray,
    batch_size: int,
    size: int | None = None,
) -> np.ndarray:
    """Apply `function` to each batch of resized pixels, without gradients; join the results."""
    batches = batches_of(images, batch_size)
    return torch.cat([function(as_tensor(batch, size)) for batch in batches]).numpy()
