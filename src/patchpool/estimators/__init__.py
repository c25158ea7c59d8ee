"""scikit-learn's interface to training and prediction."""

from patchpool.estimators.classifier import PatchPoolClassifier
from patchpool.estimators.comparing import compare
from patchpool.estimators.detector import PatchPoolAnomalyDetector
from patchpool.estimators.embedding import embed
from patchpool.estimators.encoder import PatchEncoder
from patchpool.estimators.evaluating import evaluate, review
from patchpool.estimators.loading import load
from patchpool.estimators.regressor import PatchPoolRegressor
from patchpool.estimators.segmenter import PatchPoolSegmenter

__all__ = [
    "PatchEncoder",
    "PatchPoolAnomalyDetector",
    "PatchPoolClassifier",
    "PatchPoolRegressor",
    "PatchPoolSegmenter",
    "compare",
    "embed",
    "evaluate",
    "load",
    "review",
]
