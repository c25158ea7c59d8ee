"""Warnings about figures that look better than they are. Each says what to do next."""

from typing import Any

import numpy as np

from patchpool.messages import percent, some_of
from patchpool.model.task import Classification, Task

_CROSSED_REACH = 1.4  # On random labels, folds err together, which about doubles the variance.
_LEAST_R2 = 0.05
_NOTABLE_COPIES = 0.01  # Fewer cannot move a score by a point.
_NEXT = "Check the labels, then add images, or try a larger `size` if the differences are tiny."


def cautions(metrics: dict[str, Any], task: Task) -> list[str]:
    """Say if the model only guesses, or if its threshold rejects most other images."""
    if not isinstance(task, Classification):
        if metrics["r2"] is None or metrics["r2"] >= _LEAST_R2:
            return []
        return [
            "The model does no better than always answering the mean (R² is "
            f"{metrics['r2']:.2f}). {_NEXT}"
        ]
    if task.threshold and (found := rejects_most(metrics, task.names[task.threshold.positive])):
        return found
    sizes = [each["of"] for each in metrics["by_class"][: len(task.names)]]
    present, share = sum(map(bool, sizes)), max(sizes) / metrics["images"]
    # Classes that were not tested, or that the model lacks, lower the balanced accuracy of any
    # answer.
    recalls = [each for each in metrics["recalls"] if each is not None]
    chance = metrics["balanced_accuracy"] / (sum(recalls) or 1)
    reach = _CROSSED_REACH if metrics.get("folds", 1) > 1 else 1

    def beats(name: str, interval: str, guessing: float) -> bool:
        return metrics[name] - guessing > reach * (metrics[name] - metrics[interval][0])

    if (
        present < 2
        or beats("accuracy", "interval", share)
        or beats("balanced_accuracy", "balanced_interval", chance)
    ):
        return []
    return [
        f"The model does no better than always answering {task.names[sizes.index(max(sizes))]!r}, "
        f"as far as these images can show. That alone would score {percent(share)}. {_NEXT}"
    ]


def rejects_most(metrics: dict[str, Any], name: str = "anomaly") -> list[str]:
    """Say if a threshold for the class of this `name` takes in most other images."""
    if ((alarms := metrics["false_alarms"]["rate"]) or 0) <= 0.5:
        return []
    return [
        f"The threshold rejects most good parts: it answers {name!r} for {percent(alarms)} of "
        f"the other images. Ask for a lower `recall`, or add images of {name!r}."
    ]


def untested_classes(metrics: dict[str, Any], task: Task, images: list[float] | None) -> list[str]:
    """Say if some classes that have training `images` had none held out."""
    rows = zip(task.names, images or [], metrics.get("recalls", []), strict=False)
    if not (names := [repr(name) for name, count, recall in rows if count and recall is None]):
        return []
    return [
        f"No image of {some_of(names)} could be held out, so balanced accuracy counts them as "
        "missed. Add images that are not copies and, if there are groups, are from other groups."
    ]


def trained_on(share: float) -> list[str]:
    """Say if a notable `share` of the images that were scored are copies of training images."""
    if share < _NOTABLE_COPIES:
        return []
    return [
        f"The model was trained on {share:.0%} of these images, or on copies of them, so its score "
        "here is too high. Score it on images that it has not seen."
    ]


def below_estimate(metrics: dict[str, Any], expected: dict[str, Any] | None) -> list[str]:
    """Say if the scores' interval lies wholly on the worse side of the estimate's."""
    if expected is None:
        return []
    (low, high), (least, most) = metrics["interval"], expected["interval"]
    if "accuracy" in metrics and high < least:
        found = f"The accuracy, {percent(metrics['accuracy'])}, is clearly below"
        hoped = percent(expected["accuracy"])
    elif "mae" in metrics and low > most:
        found = f"The mean absolute error, {metrics['mae']:.4g}, is clearly above"
        hoped = f"{expected['mae']:.4g}"
    else:
        return []
    return [
        f"{found} the estimate from training, {hoped}. These images differ from the training "
        "images, as another day's, slide's or camera's would. Give groups when you train, and add "
        "such images."
    ]


def unverified(verified: np.ndarray | None) -> list[str]:
    """Say if some of the labels that were scored against came with a model's help."""
    if verified is None or verified.all():
        return []
    return [
        f"A model proposed or picked {np.count_nonzero(~verified):,} of these labels on the "
        "labelling page, so the score may mislead. Score it on images that were drawn at random, "
        "and labelled with no proposal in view."
    ]
