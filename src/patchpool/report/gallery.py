"""The page's pictures: mistakes, what each class looks for, and the atoms."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from patchpool.evaluation.scoring import Evaluation
from patchpool.features.geometry import region_masks
from patchpool.images import Images
from patchpool.images.batches import load_all
from patchpool.messages import number_text
from patchpool.model.explanation import explain
from patchpool.model.model import Model
from patchpool.model.task import Classification, Regression
from patchpool.report import pictures
from patchpool.report.lettering import image_name

MOST_MISTAKES = 12
MOST_OUTPUTS = 24
_MOST_ATOMS = 120
_ATOMS_PER_OUTPUT = 6
_SIDE = 192


def data_url(rgb: np.ndarray, kind: str = "png") -> str:
    """Embed RGB bytes as a PNG or, for photographs, a JPEG."""
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, **({"quality": 85} if kind == "jpeg" else {}))
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


@dataclass(frozen=True, eq=False)
class Gallery:
    """Chooses and draws examples from an evaluation. `names` are those of the outputs."""

    model: Model
    images: Images
    found: Evaluation
    names: list[str]

    def example(self, row: int, output: int) -> dict[str, Any]:
        """One evaluated image, beside its heat map for `output`."""
        size, one = self.model.pixel_format, self.images.take(self.found.kept[row : row + 1])
        heat = explain(self.model, load_all(one, size)[0], output).heat
        display = size.resized(*pictures.fitted(heat.shape, _SIDE))
        picture = pictures.viewable(load_all(one, display)[0], size)
        return {
            "file": image_name(one.names[0]),
            "unfamiliar": bool(self.found.predictions.novelty[row] > 1),
            "image": data_url(picture, "jpeg"),
            "heat": data_url(pictures.overlay(picture, heat), "jpeg"),
        }

    def mistakes(self) -> list[tuple[int, int]]:
        """The rows and outputs of the most confident mistakes, or a regressor's largest errors."""
        truth, said = self.found.truth, self.found.predictions
        if said.decisions is None or said.probabilities is None:
            errors = np.abs(said.scores - truth)
            rows, outputs, badness = (
                np.arange(len(truth)),
                errors.argmax(axis=1),
                errors.max(axis=1),
            )
        else:
            rows, outputs = np.flatnonzero(said.decisions != truth), said.decisions
            badness = said.probabilities[rows, outputs[rows]]
        worst = rows[np.argsort(-badness, kind="stable")[:MOST_MISTAKES]]
        return [(int(row), int(outputs[row])) for row in worst]

    def mistake(self, row: int, output: int) -> dict[str, Any]:
        """Draw one mistake, with the heat map of the wrong answer."""
        truth, said = self.found.truth[row], self.found.predictions
        if said.probabilities is None:
            facts = {
                "truth": number_text(truth[output]),
                "answer": number_text(said.scores[row, output]),
            }
            facts["output"] = self.names[output] if len(self.names) > 1 else ""
        else:
            facts = {"truth": self.names[truth], "answer": self.names[output]}
            facts["probability"] = said.probabilities[row, output]
        return self.example(row, output) | facts

    def outputs(self) -> list[int]:
        """The outputs to portray: all, or else the classes with the most images here."""
        count = self.model.head.outputs
        if isinstance(self.model.task, Regression):
            return list(range(min(count, MOST_OUTPUTS)))
        sizes = np.bincount(self.found.truth, minlength=count)[:count]
        return sorted(np.argsort(-sizes, kind="stable")[:MOST_OUTPUTS].tolist())

    def portrait(self, output: int) -> dict[str, Any]:
        """An output's highest-scoring image, the regions it weighs and the atoms that raise it."""
        model, scores = self.model, self.found.predictions.scores[:, output]
        rows = np.arange(len(scores))
        if isinstance(model.task, Classification):
            rows = rows[self.found.truth == output]
        weights = model.head.weights[:, output] * model.head.norm.gamma
        support = model.extractor.by_atom(model.features, weights).ravel()
        best = np.argsort(-support, kind="stable")[:_ATOMS_PER_OUTPUT]
        attention = _attention(model, weights)
        return {
            "name": self.names[output],
            "example": self.example(rows[scores[rows].argmax()], output) if len(rows) else None,
            "regions": None if attention is None else data_url(pictures.shaded(attention)),
            "atoms": [self._atom(*divmod(at, 2)) for at in best[support[best] > 0]],
        }

    def atoms(self) -> list[str]:
        """The atoms with the most weight in the head, the heaviest first."""
        model = self.model
        energy = np.square(model.head.weights * model.head.norm.gamma[:, None]).sum(axis=1)
        totals = model.extractor.by_atom(model.features, energy).sum(axis=1)
        return [self._atom(orbit, 0) for orbit in np.argsort(-totals, kind="stable")[:_MOST_ATOMS]]

    def _atom(self, orbit: int, sign: int) -> str:
        bank, atom = self.model.extractor.locate(orbit)
        return data_url(pictures.atom_picture(self.model.extractor.banks[bank], atom, sign))


def _attention(model: Model, weights: np.ndarray) -> np.ndarray | None:
    """Spread the weights' sizes over their cells, or give None if all regions are the same."""
    extractor = model.extractor
    boxes, own = np.unique(model.features.boxes, axis=0, return_inverse=True)
    if len(boxes) == 1 and (boxes[0] == (0, 0, extractor.grid, extractor.grid)).all():
        return None
    masks = region_masks(boxes, extractor.grid, extractor.banks[0].symmetry).sum(axis=1)
    totals = np.bincount(own.ravel(), np.abs(weights)) / masks.sum(axis=(1, 2))
    return np.square(np.tensordot(totals, masks, 1))
