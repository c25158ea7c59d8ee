"""A segmenter's pictures for the page: the worst images and some typical ones, beside the truth."""

from typing import Any, cast

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.evaluation.overlap import read_mask
from patchpool.images.batches import refuse_unreadable
from patchpool.model.outlining import Segmenter, Window, map_images, outline
from patchpool.network.layers import Maps
from patchpool.report import overlays
from patchpool.report.gallery import Results
from patchpool.report.pictures import data_url, image_name
from patchpool.tasks import Segmentation
from patchpool.tasks.regions.metrics import HITS, PREDICTED, TALLIES, TRUE, mean_iou

_WORST, _TYPICAL, _SIDE = 6, 3, 400


def outline_pictures(results: Results) -> dict[str, Any]:
    """Draw the images that lower the mean IoU most, and those in the middle of that order."""
    model, images, found, executor = results
    tallies = found.predictions.scores.reshape(len(found.kept), TALLIES, -1)
    costs, labelled = iou_costs(tallies), tallies[:, TRUE].sum(axis=1)
    order = np.array([row for row in np.argsort(-costs, kind="stable") if labelled[row]])
    count = min(_WORST, (len(order) + 1) // 2)
    middle = max((len(order) - _TYPICAL + 1) // 2, count)
    rows, drawn = np.r_[order[:count], order[middle : middle + _TYPICAL]], list[Any]()
    chosen, masks = images.take(found.kept[rows]), found.truth.values[rows]
    for _, own, failures in map_images(_compared, model, chosen, executor, masks, label="Drawing"):
        refuse_unreadable(failures)
        drawn += own
    cards = [
        own
        | {"file": image_name(name), "mean_iou": mean_iou(tallies[row]), "cost": costs[row]}
        | {"right": tallies[row, HITS].sum() / labelled[row], "number": row + 1}
        for row, name, own in zip(rows, chosen.names, drawn, strict=True)
    ]
    return {"worst": cards[:count], "typical": cards[count:]}


def iou_costs(tallies: np.ndarray) -> np.ndarray:
    """Share out what the mean IoU lacks among the images, by their errors in each class.

    An image's own mean IoU would rank them badly, since one stray pixel of a class can halve it.
    """
    unions = tallies[:, PREDICTED] + tallies[:, TRUE] - tallies[:, HITS]
    totals = unions.sum(axis=0)
    return ((unions - tallies[:, HITS]) / totals.clip(1)).sum(axis=1) / np.count_nonzero(totals)


def _compared(model: Segmenter, pixels: np.ndarray, maps: Maps, mask: Any) -> dict[str, Any]:
    """Draw the whole image and, if that hides its detail, the part with the most errors."""
    task = cast(Segmentation, model.task)
    true, found = read_mask(task.legend, mask, pixels.shape), outline(model, pixels, maps).classes
    errors = overlays.error_map(true, found, task.measuring.background)

    def views(window: Window) -> list[str]:
        picture = overlays.shown_image(pixels[window], model.pixel_format, _SIDE)
        maps = (overlays.filled(picture, own[window], task.legend.colours) for own in (true, found))
        marked = overlays.marked_errors(picture, errors[window])
        return [data_url(each, "jpeg") for each in (picture, *maps, marked)]

    drawn: dict[str, Any] = {"views": views(np.s_[:, :]), "detail": None}
    if max(true.shape) > 2 * _SIDE:
        rows, columns = window = _worst_window(errors)
        drawn["detail"] = {"views": views(window), "x": columns.start, "y": rows.start}
    return drawn | {"has_unlabelled": bool(true.max() == UNLABELLED)}


def _worst_window(errors: np.ndarray) -> Window:
    """Find the square with the most errors, or else with the most labels."""
    tops, lefts = (
        np.linspace(0, max(length - _SIDE, 0), -(-length // _SIDE)).astype(int).tolist()
        for length in errors.shape
    )
    return max(
        (np.s_[top : top + _SIDE, left : left + _SIDE] for top in tops for left in lefts),
        key=lambda own: ((errors[own] < overlays.RIGHT).sum(), (errors[own] != UNLABELLED).sum()),
    )
