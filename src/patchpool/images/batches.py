"""Working through any number of images a run at a time, and naming those that cannot be used."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.images.collection import Images
from patchpool.images.loading import load_pixels
from patchpool.images.pixel_format import PixelFormat
from patchpool.messages import counted, some_of
from patchpool.shards import Executor

SKIPPING_ADVICE = "To go on without, use `skip_unreadable=True`"
_RUN_SIZES = (16, 128)  # The smallest fills the kernels' vectors.
_RUN_VALUES = 2**24
_FEWEST_RUNS = 16

Measure = Callable[[np.ndarray], np.ndarray]


class Rows(NamedTuple):
    """A row of values for each image. Those of the `failures` mean nothing."""

    values: np.ndarray
    failures: dict[int, str]
    sizes: np.ndarray | None = None  # Each image's own height and width.


def _measure(
    images: Images, size: PixelFormat, measure: Measure, training: bool
) -> tuple[Rows, list[str]]:
    loaded = load_pixels(images, size, training=training)
    paged = images.take(list(loaded.with_more_pages)).names if loaded.with_more_pages else []
    return Rows(measure(loaded.pixels), loaded.failures, loaded.sizes), paged


def warn_of_pages(names: list[str]) -> None:
    """Say that these files have pages or frames that were not used."""
    if names:
        progress.warn(
            f"Only one page or frame was used of {counted(len(names), 'file')}: {some_of(names)}. "
            "To use the others, save each as a file of its own."
        )


def map_pixels(
    measure: Measure,
    images: Images,
    size: PixelFormat,
    executor: Executor,
    label: str,
    *,
    training: bool = False,
) -> Iterator[Rows]:
    """Yield `measure(pixels)` for successive runs of images, in bounded memory."""
    least, most = _RUN_SIZES
    wanted = min(len(images) // _FEWEST_RUNS, _RUN_VALUES // (size.area * size.bands), most)
    count = max(wanted // least, 1) * least
    runs = [images.take(slice(start, start + count)) for start in range(0, len(images), count)]
    shown, paged = label if len(runs) > 1 else None, []
    results = executor.stream(
        _measure, runs, label=shown, size=size, measure=measure, training=training
    )
    with closing(results):
        for rows, names in results:
            paged += names
            yield rows
    warn_of_pages(paged)


def gather(runs: Iterable[Rows], count: int) -> Rows:
    """Join successive runs, of `count` images in all, holding only one at a time."""
    start, failures = 0, dict[int, str]()
    for values, failed, _ in runs:
        if not start:
            joined = np.empty((count, *values.shape[1:]), values.dtype)
        joined[start : start + len(values)] = values
        failures |= {start + row: reason for row, reason in failed.items()}
        start += len(values)
    return Rows(joined, failures)


def measure_all(measure: Measure, images: Images, *where: Any, **how: Any) -> np.ndarray:
    """Join all the rows of `map_pixels`, or name all the images that cannot be used."""
    rows = gather(map_pixels(measure, images, *where, **how), len(images))
    refuse_unreadable(rows.failures)
    return rows.values


def load_all(images: Images, size: PixelFormat, *, training: bool = False) -> np.ndarray:
    """Load a few images in this thread, or name all those that cannot be used."""
    loaded = load_pixels(images, size, training=training)
    refuse_unreadable(loaded.failures)
    return loaded.pixels


def refuse_unreadable(failures: dict[int, str], advice: str = "") -> None:
    """Raise an error that names every image that could not be read, if there are any."""
    if len(failures) == 1:
        raise DataError(f"{next(iter(failures.values()))}{advice and '. '}{advice}")
    if failures:
        heading = f"{len(failures):,} images cannot be used{advice and '. '}{advice}:"
        raise DataError("\n  ".join([heading, *failures.values()]))
