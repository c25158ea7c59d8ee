"""Images that keep their table's columns such as `patient_id`, which may hold their groups."""

from collections.abc import Iterable

import numpy as np

from patchpool.images.collection import Images, ListedImages, Selection
from patchpool.images.entries import Entry


class ImagesOfSubjects(ListedImages):
    """`subjects` has each such column's values, by its title.

    The images carry them, so that they reach `fit` through any split.
    """

    def __init__(self, entries: Iterable[Entry], subjects: dict[str, np.ndarray]) -> None:
        super().__init__(entries)
        self.subjects = subjects

    def _take(self, indices: Selection) -> "ImagesOfSubjects":
        entries = super()._take(indices).entries()
        key = indices if isinstance(indices, slice | np.ndarray) else list(indices)
        return ImagesOfSubjects(entries, {title: own[key] for title, own in self.subjects.items()})


def subjects_of(images: Images) -> dict[str, np.ndarray]:
    """Give any columns that may hold the images' groups."""
    return images.subjects if isinstance(images, ImagesOfSubjects) else {}
