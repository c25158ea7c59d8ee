"""Re-estimating the batch norm's statistics from unlabelled images."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from patchpool.errors import DataError
from patchpool.images import Images, load_pixels
from patchpool.model.model import Model
from patchpool.model.prediction import map_images, refuse_unreadable
from patchpool.model.staleness import revised
from patchpool.shards import Executor

MIN_IMAGES = 100


def _pool(images: Images, model: Model, input_range: Sequence[float] | None) -> np.ndarray:
    loaded = load_pixels(images, model.pixel_format, input_range=input_range)
    refuse_unreadable(loaded.failures)
    return model.pooled(loaded.pixels)


def adapt(
    model: Model, images: Images, executor: Executor, *, input_range: Sequence[float] | None = None
) -> Model:
    """Return a model whose statistics are those of `images`."""
    if len(images) < MIN_IMAGES:
        raise DataError(f"Adapting needs at least {MIN_IMAGES} images, not {len(images)}")
    norm = copy.deepcopy(model.norm)
    norm.gather(map_images(executor, _pool, images, model=model, input_range=input_range))
    return revised(replace(model, norm=norm), "adapting", adapted_on=len(images))
