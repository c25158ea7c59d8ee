"""Which shapes are so near that one would give another's class away."""

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_GAPS = (2, 4, 8, 16, 32, 64, 128, 256)  # In pixels
_FEW = 4


def near_groups(geometries: np.ndarray) -> np.ndarray | None:
    """Number the groups of near shapes, or give None if most touch, as in a finished map.

    How near is too near depends on the scene. The gap is the widest that leaves half of the groups
    that touching makes, and no group with a quarter of the shapes.
    """
    tree, count, found = shapely.STRtree(geometries), len(geometries), list[np.ndarray]()
    for gap in _GAPS if count else ():
        pairs = tree.query(geometries, "dwithin", gap).astype(np.int32)
        links = coo_array((np.ones(pairs.shape[1], bool), pairs), shape=(count, count))
        sizes = np.bincount(groups := connected_components(links, directed=False)[1])
        if not found and sizes.max() > max(count / 2, _FEW):
            return None
        if found:
            touching = np.bincount(found[0])
            if 2 * len(sizes) <= len(touching) or sizes.max() > max(count / 4, touching.max()):
                break
        found.append(groups)
    return found[-1] if found else np.zeros(0, int)


def block_numbers(
    rows: np.ndarray, columns: np.ndarray, size: tuple[int, int], count: int
) -> np.ndarray:
    """Cut a scene into about `count` blocks, and give the one that each place is in or nearest."""
    down = int(np.clip(round((count * size[0] / size[1]) ** 0.5), 1, count))
    across = max(round(count / down), 1)
    row, column = (
        (places * parts // side).astype(int).clip(0, parts - 1)
        for places, parts, side in zip((rows, columns), (down, across), size, strict=True)
    )
    return row * across + column
