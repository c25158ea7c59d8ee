"""Owning up to what no longer holds once a trained model has been changed."""

from dataclasses import replace

from patchpool import progress
from patchpool.model.model import Model
from patchpool.model.storage import as_stored


def revised(model: Model, cause: str, *, again: bool = True) -> Model:
    """Withdraw the estimate, and record what is stale. Unless `again`, say it only the first time.

    A threshold stays in force, since dropping it would miss more of the positive class.
    """
    record = replace(
        model.record, expected=None, expected_by_runs=None, confirmed=None, warnings=[]
    )
    text = f"After {cause}, the estimate from training no longer applies"
    if len(model.task.classes):
        text += ", and the probabilities keep a calibration made before the change"
    if threshold := model.task.threshold:
        record, recall = replace(record, recall_shown=False), threshold.recall
        target = f"recall of {recall:g}" if recall else "share of false alarms"
        text += ". The threshold stays in force"
        if recall or threshold.false_alarms:
            text += f", but its {target} is no longer assured"
    text += ". Evaluate the model on labelled images."
    if again or text != record.stale:
        progress.warn(text)
    model = replace(model, held_out=None, held_out_by_runs=None)
    stored = as_stored(replace(model, record=replace(record, stale=text)))
    # These are already as stored, and have worked out arrays that are slow to make again.
    return replace(stored, encoder=model.encoder, novelty=model.novelty)
