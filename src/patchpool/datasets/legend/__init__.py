"""What the values in masks mean: finding that out, reading masks by it, and writing them back."""

from patchpool.datasets.legend.legend import MOST_CLASSES, UNLABELLED, Legend
from patchpool.datasets.legend.survey import MaskSurvey, survey_masks
from patchpool.datasets.legend.values import as_masks

__all__ = ["MOST_CLASSES", "UNLABELLED", "Legend", "MaskSurvey", "as_masks", "survey_masks"]
