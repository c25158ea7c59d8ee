"""A class for every pixel."""

from patchpool.tasks.regions.task import Segmentation

__all__ = ["Segmentation"]
