"""`embed`, for Python."""

from typing import Any

import numpy as np

from patchpool.estimators.base import seed_of
from patchpool.images import as_images
from patchpool.images.batches import measure_all
from patchpool.shards import open_executor
from patchpool.training.embedding.of_pile import embedding_for
from patchpool.training.options import Options


def embed(
    X: Any,
    *,
    preset: str = "auto",
    size: int | None = None,
    symmetry: str = "right-angles",
    bands: Any = None,
    crop: Any = None,
    input_range: Any = None,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
) -> np.ndarray:
    """Describe each image by at most 256 float32 numbers, with no labels.

    The numbers are learned from these images, so only the rows of one call can be compared. The
    parameters are those of `PatchPoolClassifier`.
    """
    options = Options(
        preset, size=size, symmetry=symmetry, bands=bands, crop=crop, seed=seed_of(random_state)
    )
    images = as_images(X).in_range(input_range)
    with open_executor(threads=n_jobs) as executor:
        embedding = embedding_for(images, options, executor)
        working = embedding.encoder.pixel_format
        return measure_all(embedding.embed, images, working, executor, "Embedding", training=True)
