"""Turning one scene's shapes into small masks, each of which holds the labels of one group."""

import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from rasterio.features import rasterize
from scipy.ndimage import find_objects

from patchpool.datasets.legend.drawn import BLANK_PLACE
from patchpool.datasets.polygons.grouping import block_numbers, near_groups
from patchpool.datasets.polygons.placing import single_parts
from patchpool.images.windows import Pair, Window, blocks, placed_in, sides

_SLIVER = 0.5  # Pixels of overlap that come of tracing, or of another coordinate system.


class Patch(NamedTuple):
    """The labels of one `group` in a `window` of a scene, as a `DrawnMask` keeps them.

    `shapes` are those that mark some pixel of it.
    """

    window: Window
    packed: bytes
    counts: dict[str, int]
    group: int
    shapes: np.ndarray


class Burner:
    """Burns shapes with these `labels`, of which an empty one marks pixels as unlabelled.

    A shape within another wins over it. Where shapes of two classes cross, neither does. `clashes`
    are the pairs (n, 2) of either kind.
    """

    def __init__(self, geometries: np.ndarray, labels: np.ndarray, size: Pair) -> None:
        self._geometries, self._labels, self._size = geometries, labels, size
        self.clashes, disputed = self._clashes()
        every = np.r_[geometries, disputed]
        self._names, self._classes = np.unique(
            np.r_[labels, [""] * (len(disputed) + 1)].astype(object), return_inverse=True
        )
        areas = shapely.area(every)
        # One that is smaller than a pixel may hold no pixel's centre, and is meant as a point.
        is_tiny = (areas > 0) & (areas < 1) & (np.arange(len(every)) < len(labels))
        every[is_tiny] = shapely.point_on_surface(every[is_tiny])
        areas[np.flatnonzero(labels == "")] = np.inf
        self._order = np.argsort(-areas.round(6), kind="stable")
        self._tree = shapely.STRtree(every[self._order])

    def _clashes(self) -> tuple[np.ndarray, np.ndarray]:
        labels = self._labels
        pairs = shapely.STRtree(self._geometries).query(self._geometries, "intersects").T
        first, second = labels[pairs].T
        pairs = pairs[(first < second) & (first != "")]
        one, other = self._geometries[pairs].T
        shared, flat = (
            shapely.intersection(one, other),
            shapely.get_dimensions([one, other]).min(0) < 2,
        )
        is_real = np.where(flat, ~shapely.touches(one, other), shapely.area(shared) >= _SLIVER)
        is_crossing = is_real & (shapely.covers(one, other) == shapely.covers(other, one))
        parts, owners = single_parts(shared[is_crossing])
        return pairs[is_real], parts[flat[is_crossing][owners] | (shapely.area(parts) > 0)]

    def _owners(self, cell: Window) -> np.ndarray | None:
        """Give the shape on top at each pixel, or -1."""
        (top, bottom), (left, right) = ((span.start, span.stop) for span in cell)
        near = np.sort(self._tree.query(shapely.box(left, top, right, bottom)))
        if not len(near):
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            numbered = zip(
                self._tree.geometries[near], (self._order[near] + 1).tolist(), strict=True
            )
            corner = rasterio.Affine.translation(left, top)
            return rasterize(numbered, sides(cell), transform=corner, dtype="int32") - 1

    def _groups(self, block_count: int, by_blocks: bool) -> np.ndarray:
        """Give each shape's group: those near it, or else those centred in the same block."""
        groups, known = np.zeros(len(self._classes), int), np.flatnonzero(self._labels != "")
        if (own := None if by_blocks else near_groups(self._geometries[known])) is None:
            x, y = shapely.get_coordinates(shapely.centroid(self._geometries[known])).T
            own = block_numbers(y, x, self._size, block_count)
        groups[known] = own
        return groups

    def patches(
        self,
        side: int,
        block_count: int,
        background: str | None,
        missing: Callable[[Window], np.ndarray | bool],
    ) -> Iterator[Patch]:
        """Burn cells of this `side`. Each pixel has one group, so no label is in two patches.

        A scene that is labelled all over is grouped by blocks, and one block keeps it together.
        """
        groups = self._groups(block_count, background is not None or block_count == 1)
        # The last of the classes is that of the owner -1. The first name is the empty one.
        names, classes = self._names.tolist(), self._classes.copy()
        if background is not None:
            names += [background] * (background not in names)
            classes[-1] = names.index(background)
        for cell in blocks(self._size, side, side):
            if (owners := self._owners(cell)) is None:
                if background is None:
                    continue
                owners = np.full(sides(cell), -1)
            own = groups[owners]
            if background is not None:
                rows, columns = np.ogrid[cell]
                own = np.where(
                    owners < 0, block_numbers(rows, columns, self._size, block_count), own
                )
            own = np.where(classes[owners] > 0, own + 1, 0)
            for group, box in enumerate(find_objects(own)):
                if box is None:
                    continue
                window = placed_in(box, cell)
                if (inside := (own[box] == group + 1) & ~np.asarray(missing(window))).any():
                    marked = classes[shapes := owners[box][inside]]
                    counts, places = (
                        np.bincount(marked),
                        np.full(inside.shape, BLANK_PLACE, np.uint8),
                    )
                    places[inside] = (np.cumsum(counts > 0) - 1)[marked]
                    found = {names[at]: int(counts[at]) for at in np.flatnonzero(counts)}
                    shapes = np.flatnonzero(np.bincount(shapes + 1)[1:])
                    yield Patch(window, zlib.compress(places.tobytes(), 1), found, group, shapes)
