"""The symmetries that a model can ignore, acting alike on atoms, cells and images."""

import numpy as np

# Orbit sizes. Members come in mirror pairs: 2i + 1 is member 2i flipped left to right.
SYMMETRIES = {"none": 1, "mirror": 2, "right-angles": 8}

# The Hadamard transform of an orbit's values splits them into parts that flips and turns never
# mix: the group's irreducible representations. A part has one copy, or two that a quarter turn
# exchanges, and each copy lists its coefficients with their signs.
PARTS = {
    "none": [[[(0, 1)]]],
    "mirror": [[[(0, 1)]], [[(1, 1)]]],
    "right-angles": [
        *([[(coefficient, 1)]] for coefficient in (0, 3, 4, 7)),
        [[(2, 1), (6, 1)], [(1, 1), (5, -1)]],
    ],
}


def transform(array: np.ndarray, member: int, axes: tuple[int, int] = (1, 2)) -> np.ndarray:
    """View `array` turned or flipped, on its (row, column) `axes`, as an orbit's `member`."""
    if member & 4:
        array = array.swapaxes(*axes)
    if member & 2:
        array = np.flip(array, axes[0])
    return np.flip(array, axes[1]) if member & 1 else array


def orbits(atoms: np.ndarray, symmetry: str) -> np.ndarray:
    """Expand atoms (n, 5, 5, bands) into their orbits, (n, members, 5, 5, bands)."""
    return np.stack([transform(atoms, member) for member in range(SYMMETRIES[symmetry])], axis=1)


def permutations(shape: tuple[int, ...], symmetry: str) -> np.ndarray:
    """Give each member as an index: `a.ravel()[result[m]]` is `a` transformed as member m."""
    indices = np.arange(np.prod(shape)).reshape(1, *shape)
    return orbits(indices, symmetry).reshape(SYMMETRIES[symmetry], -1)
