"""The page's pictures: mistakes, what each class looks for, and the atoms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.evaluation.scoring import Evaluation
from patchpool.features.geometry import region_masks
from patchpool.images import Images
from patchpool.images.batches import load_all
from patchpool.model.explanation import explain
from patchpool.model.model import Model
from patchpool.report import pictures
from patchpool.report.pictures import data_url, image_name, shortened
from patchpool.report.tables import history_charts
from patchpool.shards import Executor

MOST_OUTPUTS = 24
_MOST_ATOMS = 120
_ATOMS_PER_OUTPUT = 6
_SIDE = 192


class Results(NamedTuple):
    """A model's evaluation on some images."""

    model: Model
    images: Images
    found: Evaluation
    executor: Executor

    @property
    def names(self) -> list[str]:
        """The outputs' names and any other labels', fit to show."""
        return [shortened(name) for name in self.found.truth.names]


def pooled_pictures(
    results: Results, mistakes: Sequence[tuple[Any, Any, dict]], members: dict[int, np.ndarray]
) -> dict[str, Any]:
    """Draw `mistakes` (row, output, facts), and portray outputs by masks of their `members`."""
    model, names = results.model, results.names
    weights = model.head.weights * model.head.norm.gamma[:, None]
    totals = model.encoder.extractor.by_atom(model.encoder.features, np.square(weights).sum(axis=1))
    heaviest = np.argsort(-totals.sum(axis=1), kind="stable")[:_MOST_ATOMS]
    drawn: dict[str, Any] = {"names": names, "mistakes": [], "portraits": []}
    with progress.task("Drawing heat maps", len(mistakes) + len(members)) as advance:
        for row, output, facts in mistakes:
            drawn["mistakes"].append(
                _example(results, row, output) | facts | {"output": names[output]}
            )
            advance(1)
        for output, own in members.items():
            portrait = _portrait(results, output, np.flatnonzero(own), weights[:, output])
            drawn["portraits"].append(portrait | {"name": names[output]})
            advance(1)
    atoms = [_atom(model, orbit, 0) for orbit in heaviest]
    return drawn | {"atoms": atoms, "history": history_charts(model.record.history)}


def _example(results: Results, row: int, output: int) -> dict[str, Any]:
    """One evaluated image, beside its heat map for `output`."""
    model, images, found, _ = results
    size, one = model.pixel_format, images.take(found.kept[row : row + 1])
    heat = explain(model, load_all(one, size)[0], output).heat
    display = size.resized(*pictures.fitted(heat.shape, _SIDE))
    picture = pictures.viewable(load_all(one, display)[0], size)
    return {
        "file": image_name(one.names[0]),
        "unfamiliar": bool(found.predictions.unfamiliar[row]),
        "image": data_url(picture, "jpeg"),
        "heat": data_url(pictures.overlay(picture, heat), "jpeg"),
    }


def _portrait(results: Results, output: int, rows: np.ndarray, weights: np.ndarray) -> dict:
    """An output's highest-scoring image, the regions it weighs and the atoms that raise it."""
    model, scores = results.model, results.found.predictions.scores[rows, output]
    support = model.encoder.extractor.by_atom(model.encoder.features, weights).ravel()
    best = np.argsort(-support, kind="stable")[:_ATOMS_PER_OUTPUT]
    attention = _attention(model, weights)
    return {
        "example": _example(results, rows[scores.argmax()], output) if len(rows) else None,
        "regions": None if attention is None else data_url(pictures.shaded(attention)),
        "atoms": [_atom(model, *divmod(at, 2)) for at in best[support[best] > 0]],
    }


def _atom(model: Model, orbit: int, sign: int) -> str:
    bank, atom = model.encoder.extractor.locate(orbit)
    return data_url(pictures.atom_picture(model.encoder.extractor.banks[bank], atom, sign))


def _attention(model: Model, weights: np.ndarray) -> np.ndarray | None:
    """Spread the weights' sizes over their cells, or give None if all regions are the same."""
    extractor = model.encoder.extractor
    boxes, own = np.unique(model.encoder.features.boxes, axis=0, return_inverse=True)
    if len(boxes) == 1 and (boxes[0] == (0, 0, extractor.grid, extractor.grid)).all():
        return None
    masks = region_masks(boxes, extractor.grid, extractor.banks[0].symmetry).sum(axis=1)
    totals = np.bincount(own.ravel(), np.abs(weights)) / masks.sum(axis=(1, 2))
    return np.square(np.tensordot(totals, masks, 1))
