"""What to expect of a model, from images that played no part in making it."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.evaluation.metrics import classification_metrics, regression_metrics
from patchpool.model.labels import class_number
from patchpool.model.model import Model
from patchpool.training.calibration import choose_threshold, images_to_show
from patchpool.training.loading import Prepared

_NOT_KEPT = ("confusion",)  # It grows with the square of the classes.


def estimate_on_held_out(model: Model, scores: np.ndarray, prepared: Prepared) -> Model:
    """Add the estimate to the model's summary and, if a recall was asked for, its threshold."""
    options, held_out = prepared.options, prepared.split.held_out
    targets, units = prepared.targets.take(held_out), prepared.split.units[held_out]
    if targets.classes is None:
        truth, predicted = (
            part * targets.spread + targets.centre for part in (targets.values.T, scores)
        )
        return replace(
            model, summary=model.summary | {"expected": regression_metrics(truth, predicted, units)}
        )
    probabilities, summary, positive = model.probabilities(scores), dict(model.summary), None
    if options.recall is not None:
        positive = class_number(targets.classes, options.positive)
        own = targets.values == positive
        threshold, shown = choose_threshold(
            probabilities[own, positive], units[own], positive, options.recall
        )
        model, summary["recall_shown"] = replace(model, threshold=threshold), shown
        if not shown:
            progress.note(
                f"Too few images to show a recall of {options.recall:g}: that takes "
                f"{images_to_show(options.recall):,} independent held-out images of the positive "
                f"class, and there are {len(np.unique(units[own])):,}."
            )
    decisions = model.decide(probabilities)
    metrics = classification_metrics(targets.values, decisions, probabilities, positive, units)
    summary["expected"] = {name: value for name, value in metrics.items() if name not in _NOT_KEPT}
    return replace(model, summary=summary)
