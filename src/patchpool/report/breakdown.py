"""A heat map in a few pieces that a reader can tell apart: by size of detail, or by atom.

Single features would not do. There are thousands, and many share their atom and their region.
"""

from typing import NamedTuple

import numpy as np

from patchpool.features.winograd import PATCH
from patchpool.model.explanation import Explanation
from patchpool.report.pictures import atom_picture

_MOST_ATOMS = 5
_LEAST_SHARE = 0.25  # Of all the evidence, for and against. Atoms with less explain too little.


class Piece(NamedTuple):
    """Some `features`, as a mask, with words for them and the picture of any one `atom`."""

    features: np.ndarray
    caption: str
    atom: np.ndarray | None = None


class Breakdown(NamedTuple):
    """Pieces that hold every feature once. There are none if no few pieces would say much."""

    title: str
    pieces: list[Piece]


def break_down(found: Explanation) -> Breakdown:
    """Split by level if the model has several, and otherwise by its strongest atoms."""
    extractor, sources = found.extractor, found.extractor.sources
    orbits, banks = sources.orbit[found.features.sources], sources.bank[found.features.sources]
    levels = extractor.orbit_levels[orbits]
    levels[orbits < 0] = np.array([each.level for each in extractor.covariances])[banks[orbits < 0]]
    if len(used := np.unique(levels)) > 1:
        extent = found.placement.extent
        side = PATCH * (extent.right - extent.left) / found.heat.shape[1]
        pieces = [Piece(levels == n, f"About {side * 2**n:.0f} pixels across") for n in used]
        return Breakdown("By size of detail", pieces)
    return Breakdown("By atom, or learned pattern", _strongest_atoms(found, orbits))


def _strongest_atoms(found: Explanation, orbits: np.ndarray) -> list[Piece]:
    extractor = found.extractor
    # An atom's negative looks different, so it counts apart. Covariances belong to no one atom.
    owners = np.where(
        orbits < 0, 0, 1 + 2 * orbits + extractor.sources.sign[found.features.sources]
    )
    sizes = np.abs(np.bincount(owners, found.contributions))
    strongest = [each for each in np.argsort(-sizes, kind="stable") if each and sizes[each]]
    if sizes[strongest := strongest[:_MOST_ATOMS]].sum() <= _LEAST_SHARE * sizes.sum():
        return []
    pieces = []
    for owner in strongest:
        orbit, sign = divmod(int(owner) - 1, 2)
        (bank, atom), own = extractor.locate(orbit), owners == owner
        more = found.differences[own] @ np.abs(found.contributions[own]) > 0
        caption = f"Atom {orbit + 1}{' negated' * sign}: {'more' if more else 'less'} than usual"
        pieces.append(Piece(own, caption, atom_picture(extractor.banks[bank], atom, sign)))
    rest = ~np.isin(owners, strongest)
    return pieces + [Piece(rest, "All the others")] * bool(rest.any())
