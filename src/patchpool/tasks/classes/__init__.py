"""Classification: one of several classes for each image."""

from patchpool.tasks.classes.task import Classification

__all__ = ["Classification"]
