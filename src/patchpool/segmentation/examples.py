"""Reading images and masks into a bounded set of examples: whole images, or windows of them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.datasets.copies import Known
from patchpool.datasets.legend import UNLABELLED, Legend, MaskSurvey
from patchpool.errors import PatchPoolError
from patchpool.evaluation.overlap import read_mask, recognised
from patchpool.features.geometry import image_levels
from patchpool.features.pyramid import MAX_SHRINK
from patchpool.images import Images, PixelFormat
from patchpool.images.batches import warn_of_pages
from patchpool.images.intensity_range import admitting_all
from patchpool.images.picture import cast_pixels
from patchpool.images.whole import load_whole
from patchpool.segmentation import settings
from patchpool.shards import Executor

_WINDOW_SIDES = (2 * settings.CROP, 8 * settings.CROP)
_MEASURED_MASKS, _IMAGES_A_RUN = 12, 4


class Example(NamedTuple):
    """Loaded `pixels` (H, W, bands), shrunk as the encoder would, and their classes (H, W)."""

    pixels: np.ndarray
    labels: np.ndarray


class Read(NamedTuple):
    """What is kept of one image."""

    examples: list[Example]
    known: Known
    extremes: np.ndarray
    has_more_pages: bool


def class_counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """Count each class's pixels."""
    return np.bincount(labels[labels != UNLABELLED], minlength=classes)


def choose_shrink(masks: np.ndarray, survey: MaskSurvey) -> int:
    """Count the halvings that no class would suffer from, so that the head sees further.

    A class's thickness is its area over half its outline. Strokes show neither, so they allow none.
    """
    usable, classes = np.flatnonzero(survey.counts.any(axis=1)), survey.counts.shape[1]
    most = np.log2(np.median(survey.sizes[usable].min(axis=1)) / settings.LEAST_SIDE)
    if most < 1 or 2 * survey.counts.sum() < survey.sizes[usable].prod(axis=1).sum():
        return 0
    areas, outlines = np.zeros((2, classes))
    for row in np.union1d(usable[:: len(usable) // _MEASURED_MASKS + 1], survey.counts.argmax(0)):
        areas += class_counts(labels := survey.legend.read(masks[row]), classes)
        for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
            outlines += class_counts(np.r_[one[(edge := one != other)], other[edge]], classes)
    thinnest = (2 * areas / outlines.clip(1))[areas > 0].min()
    return int(np.clip(np.log2(thinnest / settings.THICKNESS), 0, min(most, MAX_SHRINK)))


def shrunk(pixels: np.ndarray, labels: np.ndarray, shrink: int) -> Example:
    """Halve an image and its labels so many times."""
    if shrink:
        small = image_levels(pixels[None].astype(np.float32), None, shrink)[-1]
        pixels, step = cast_pixels(small, pixels.dtype.name)[0], 1 << shrink
        rows, columns = (
            (np.arange(new) * step + step // 2).clip(max=old - 1)
            for new, old in zip(pixels.shape[:2], labels.shape, strict=True)
        )
        labels = labels[np.ix_(rows, columns)]
    return Example(np.ascontiguousarray(pixels), np.ascontiguousarray(labels))


def share_out(
    survey: MaskSurvey, size: PixelFormat, shrink: int, rng: np.random.Generator
) -> np.ndarray:
    """Count the pixels to keep of each image. If some must get none, rare classes are kept."""
    budget = settings.EXAMPLE_BYTES // (size.bands * np.dtype(size.dtype).itemsize + 1)
    areas = (survey.sizes >> shrink).clip(1).prod(axis=1) * survey.counts.any(axis=1)
    order = _drawn(survey.counts, survey.counts.sum(axis=0), rng)
    areas[order[np.cumsum(areas[order].clip(max=_WINDOW_SIDES[0] ** 2)) > budget]] = 0
    rising = np.sort(areas)  # Small images are kept whole, and the others share what is left.
    shares = (budget - np.cumsum(rising) + rising) // np.arange(len(areas), 0, -1)
    return areas.clip(max=shares[shares < rising][0] if (shares < rising).any() else budget)


def _drawn(counts: np.ndarray, totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Order the rows of class `counts` at random, favouring those that hold much of some class."""
    worth = (counts / totals.clip(1)).sum(axis=1)
    return np.argsort(rng.exponential(size=len(worth)) / (worth + 1e-30))[: np.count_nonzero(worth)]


def _windows(whole: Example, quota: int, totals: np.ndarray, seed: list[int]) -> list[Example]:
    """Keep about `quota` pixels of an image, in windows that hold labels."""
    if whole.labels.size <= quota:
        return [whole]
    side = int(np.clip(quota**0.5 / 2, *_WINDOW_SIDES))
    rows, columns = (
        np.linspace(0, max(length - side, 0), -(-length // side)).astype(int)
        for length in whole.labels.shape
    )
    windows = [np.s_[top : top + side, left : left + side] for top in rows for left in columns]
    counts = np.array([class_counts(whole.labels[each], len(totals)) for each in windows])
    chosen = _drawn(counts, totals, np.random.default_rng(seed))[: max(quota // side**2, 1)]
    return [Example(*(part[windows[at]].copy() for part in whole)) for at in chosen]


def _read(
    images: Images,
    items: list[tuple[int, Any, int]],
    size: PixelFormat,
    legend: Legend,
    totals: np.ndarray,
    shrink: int,
    seed: int,
) -> list[Read | str]:
    found: list[Read | str] = []
    for at, (row, mask, quota) in enumerate(items):
        try:
            loaded = load_whole(images.take([at]), size, training=True)
            labels = read_mask(legend, mask, (pixels := loaded.pixels[0]).shape)
        except PatchPoolError as error:
            found.append(str(error))
            continue
        examples = _windows(shrunk(pixels, labels, shrink), quota, totals, [seed, row])
        paged = bool(loaded.with_more_pages)
        found.append(Read(examples, recognised(pixels, size), loaded.extremes[0], paged))
    return found


def read_examples(
    images: Images,
    masks: np.ndarray,
    survey: MaskSurvey,
    size: PixelFormat,
    shrink: int,
    seed: int,
    executor: Executor,
) -> tuple[dict[int, Read], dict[int, str], PixelFormat]:
    """Read each image that has labels and a share of the memory. Give those, and any failures.

    The format that comes back admits the brightest and the darkest of them.
    """
    quotas = share_out(survey, size, shrink, np.random.default_rng(seed))
    if len(rows := np.flatnonzero(quotas)) < np.count_nonzero(survey.counts.any(axis=1)):
        progress.note(f"Using {len(rows):,} of the images, drawn at random. More would add little.")
    runs = np.array_split(rows, -(-len(rows) // _IMAGES_A_RUN))
    results = executor.stream(
        _read,
        [images.take(run) for run in runs],
        [[(row, masks[row], int(quotas[row])) for row in run.tolist()] for run in runs],
        label="Reading images",
        size=size,
        legend=survey.legend,
        totals=survey.counts.sum(axis=0),
        shrink=shrink,
        seed=seed,
    )
    found = dict(zip(rows.tolist(), [each for run in results for each in run], strict=True))
    read = {row: each for row, each in found.items() if not isinstance(each, str)}
    warn_of_pages(images.take([row for row in read if read[row].has_more_pages]).names)
    extremes = np.reshape([each.extremes for each in read.values()], (-1, 2))
    scale = admitting_all(size.scale, extremes, images.take(list(read)).names)
    failures = {row: each for row, each in found.items() if isinstance(each, str)}
    return read, failures, replace(size, scale=scale)
