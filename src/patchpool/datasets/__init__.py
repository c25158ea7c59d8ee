"""Which files a data set has, and their labels, groups and splits."""

from patchpool.datasets.dataset import Dataset
from patchpool.datasets.reading import find_images, read_dataset

__all__ = ["Dataset", "find_images", "read_dataset"]
