"""Running a segmenter over images of any size, a tile at a time, with no seams."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import product
from typing import Any, TypeVar, cast

import numpy as np

from patchpool.errors import PatchPoolError
from patchpool.features.pyramid import PyramidEncoder
from patchpool.images import Images
from patchpool.images.batches import warn_of_pages
from patchpool.images.whole import load_whole
from patchpool.images.windows import Window
from patchpool.model.model import Model
from patchpool.model.network_head import NetworkHead
from patchpool.network.kernels import decide
from patchpool.network.layers import Doubling, Extent, Layer, Maps, extents, forward, unbordered
from patchpool.shards import Executor
from patchpool.simd import padded
from patchpool.tasks.regions import Segmentation
from patchpool.tasks.regions.outline import Census, Outline

Segmenter = Model[PyramidEncoder, NetworkHead]
Result = TypeVar("Result")

_TILE_VALUES = 2**25  # In a tile's widest map, which bounds a thread's memory.
_RUN_PIXELS, _MOST_A_RUN, _FEWEST_RUNS = 2**21, 64, 16


class Workspace(threading.local):
    """Each thread's maps. A copy that is sent to another process starts empty."""

    def __init__(self) -> None:
        self.maps = Maps()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, ()


@lru_cache(maxsize=8)
def _head_reach(layers: tuple[Layer, ...], *inputs: tuple[str, Extent]) -> int:
    return extents(layers, dict(inputs))[layers[-1].name].reach


def reach(model: Segmenter) -> int:
    """How many pixels around it a pixel's scores depend on, rounded up to the encoder's units."""
    own = _head_reach(model.head.layers, *(encoder := model.encoder).extents.items())
    return padded(own + 2 * bool(encoder.shrink) << encoder.shrink, encoder.unit)


def tiles(
    model: Segmenter, height: int, width: int, most_pixels: int = _TILE_VALUES
) -> Iterator[tuple[Window, Window, Window]]:
    """Cover an image. Yield what to read, the part of that to keep, and where that part lies.

    Tiles start on whole units, and overlap by the `reach`, so they give what the whole would.
    """
    margin, unit = reach(model), model.encoder.unit
    channels = max(padded(model.head.outputs), model.pixel_format.bands)
    most = max(int(min(_TILE_VALUES / channels, most_pixels) ** 0.5) - 2 * margin, 2 * margin)

    def spans(length: int) -> Iterator[tuple[slice, slice, slice]]:
        count = max(-(-(length - 2 * margin) // most), 1)
        step = padded(-(-length // count), unit)
        for start in range(0, length, step):
            first, stop = max(start - margin, 0), min(start + step, length)
            read = slice(first, min(stop + margin, length))
            yield read, slice(start - first, stop - first), slice(start, stop)

    for rows, columns in product(spans(height), list(spans(width))):
        yield (rows[0], columns[0]), (rows[1], columns[1]), (rows[2], columns[2])


def tile_scores(model: Segmenter, pixels: np.ndarray, maps: Maps) -> np.ndarray:
    """Score loaded pixels (H, W, bands) at once: (H, W, classes), until `maps` is used again."""
    scores, name = model.head.scores(model.encoder(pixels[None]), maps), model.head.layers[-1].name
    for _ in range(model.encoder.shrink):
        scores = forward([Doubling(f"{name} doubled", name)], {}, maps)
        name += " doubled"
    return unbordered(scores)[0, : len(pixels), : pixels.shape[1], : model.head.outputs]


def outline(model: Segmenter, pixels: np.ndarray, maps: Maps) -> Outline:
    """Give the class of each of an image's loaded pixels."""
    classes, confidence = np.empty((2, *pixels.shape[:2]), np.uint8)
    for read, kept, place in tiles(model, *classes.shape):
        decide(tile_scores(model, pixels[read], maps)[kept], classes[place], confidence[place])
    return cast(Segmentation, model.task).measuring.cleaned(Outline(classes, confidence))


def census(model: Segmenter, pixels: np.ndarray, maps: Maps) -> Census:
    """Outline an image, and count what it holds."""
    return cast(Segmentation, model.task).measuring.census(outline(model, pixels, maps))


def probabilities(model: Segmenter, pixels: np.ndarray, maps: Maps) -> np.ndarray:
    """Give each pixel's probability of each class: (H, W, classes)."""
    from scipy.special import softmax

    found = np.empty((*pixels.shape[:2], model.head.outputs), np.float32)
    for read, kept, place in tiles(model, *pixels.shape[:2]):
        found[place] = softmax(tile_scores(model, pixels[read], maps)[kept], axis=2)
    return found


def _each_image(
    images: Images,
    *others: Sequence[Any],
    work: Callable[..., Result],
    model: Segmenter,
    workspace: Workspace,
) -> tuple[list[Result | None], dict[int, str], list[str]]:
    results, failures, paged = list[Result | None](), {}, []
    for at in range(len(images)):
        try:
            loaded = load_whole(image := images.take([at]), model.pixel_format)
            paged += image.names * len(loaded.with_more_pages)
            given = (each[at] for each in others)
            results.append(work(model, loaded.pixels[0], workspace.maps, *given))
        except PatchPoolError as error:
            results.append(None)
            failures[at] = str(error)
    return results, failures, paged


def map_images(
    work: Callable[..., Result],
    model: Segmenter,
    images: Images,
    executor: Executor,
    *others: np.ndarray,
    label: str = "Predicting",
) -> Generator[tuple[Images, list[Result | None], dict[int, str]], None, None]:
    """Call `work(model, pixels, maps, *items of others)` for each image, in bounded memory.

    Yield successive runs of images, each with its results and its failures, whose results are None.
    """
    count = min(len(images) // _FEWEST_RUNS, _RUN_PIXELS // model.pixel_format.area, _MOST_A_RUN)
    spans = [slice(at, at + max(count, 1)) for at in range(0, len(images), max(count, 1))]
    runs, paged = [images.take(span) for span in spans], []
    results = executor.stream(
        _each_image,
        runs,
        *([each[span] for span in spans] for each in others),
        label=label if len(runs) > 1 else None,
        work=work,
        model=model,
        workspace=Workspace(),
    )
    with closing(results):
        for run, (found, failures, names) in zip(runs, results, strict=True):
            paged += names
            yield run, found, failures
    warn_of_pages(paged)
