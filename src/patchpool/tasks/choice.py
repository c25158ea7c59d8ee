"""Which task some labels are for, among those that the linear head learns."""

from typing import Any

from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.tasks.classes.targets import ClassTargets
from patchpool.tasks.tags.targets import TagTargets
from patchpool.tasks.targets import Targets
from patchpool.tasks.values import ValueTargets


def targets_for(labels: Any, regression: bool) -> type[Targets]:
    """Tags show by their type. Numbers could be classes, so regression must be asked for."""
    if regression:
        return ValueTargets
    return TagTargets if isinstance(labels, TagMatrix) else ClassTargets
