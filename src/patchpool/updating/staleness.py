"""Owning up to what no longer holds once a trained model has been changed."""

from dataclasses import replace
from typing import Any

from patchpool import progress
from patchpool.model.model import Model
from patchpool.model.storage import as_stored


def revised(model: Model, cause: str, **record: Any) -> Model:
    """Withdraw the estimate, and announce what is stale, also in `summary["stale"]`.

    A threshold stays in force, since dropping it would miss more of the positive class.
    """
    summary = {name: value for name, value in model.summary.items() if name != "expected"}
    text = f"After {cause}, the estimate from training no longer applies"
    if model.classes is not None:
        text += ", and the probabilities keep a calibration made before the change"
    if model.threshold is not None:
        summary["recall_shown"] = False
        text += (
            f". The threshold stays in force, but its recall of {model.threshold.recall:g} "
            "is no longer assured"
        )
    text += ". Evaluate the model on labelled images."
    progress.note(text)
    stored = as_stored(replace(model, summary=summary | record | {"stale": text}))
    # These are already as stored, and have worked out arrays that are slow to make again.
    return replace(stored, extractor=model.extractor, novelty=model.novelty)
