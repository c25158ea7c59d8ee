"""What a model's scores mean. Everything else calls a task, and never asks which it is."""

from patchpool.tasks.anomalies import Detection
from patchpool.tasks.classes import Classification
from patchpool.tasks.regions import Segmentation
from patchpool.tasks.tags import Tagging
from patchpool.tasks.task import Task
from patchpool.tasks.values import Regression

TASKS: dict[str, type[Task]] = {
    each.kind: each for each in (Classification, Tagging, Regression, Detection, Segmentation)
}
