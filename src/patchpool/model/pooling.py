"""The features of new images, for work that changes a fitted model."""

from collections.abc import Iterable, Sequence

import numpy as np

from patchpool.images import Images, load_pixels
from patchpool.model.model import Model
from patchpool.model.prediction import map_images, refuse_unreadable
from patchpool.shards import Executor


def _pool_run(
    images: Images, model: Model, input_range: Sequence[float] | None
) -> tuple[np.ndarray, dict[int, str]]:
    loaded = load_pixels(images, model.pixel_format, input_range=input_range)
    return model.pooled(loaded.pixels), loaded.failures


def pool_images(
    model: Model, images: Images, executor: Executor, input_range: Sequence[float] | None = None
) -> np.ndarray:
    """Return float32 features (images, features), or name every image that cannot be read."""
    runs = map_images(executor, _pool_run, images, "Encoding", model=model, input_range=input_range)
    return gather_rows(runs, (len(images), len(model.features)))


def gather_rows(
    runs: Iterable[tuple[np.ndarray, dict[int, str]]], shape: tuple[int, int]
) -> np.ndarray:
    """Write successive runs of features into one array, and refuse if any image failed."""
    out, start = np.empty(shape, np.float32), 0
    failures: dict[int, str] = {}
    for rows, failed in runs:
        out[start : start + len(rows)] = rows
        failures |= {start + row: reason for row, reason in failed.items()}
        start += len(rows)
    refuse_unreadable(failures)
    return out
