"""Banks that one convolution codes together, and the order of their maps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import gcd

import numpy as np

from patchpool.features.bank import Bank, ThresholdBank
from patchpool.simd import padded

# ONNX Runtime's fast convolutions and pools take maps in blocks of 8 or 16.
MAP_BLOCK = 16


@dataclass(frozen=True, eq=False)
class Stack:
    """Threshold banks that differ only in their atoms and normalising, or one triangle bank.

    The maps of each sign count through members, and then orbits. So a matrix product can mix the
    members of every orbit at once.
    """

    banks: tuple[Bank, ...]

    @property
    def lead(self) -> Bank:
        """The first bank, whose level, margin, block and symmetry are those of all."""
        return self.banks[0]

    @property
    def orbits(self) -> int:
        """The banks' orbits, and then any spare ones that fill the last block of maps."""
        count = sum(len(bank.atoms) for bank in self.banks)
        if not isinstance(self.lead, ThresholdBank):
            return count
        return padded(count, MAP_BLOCK // gcd(MAP_BLOCK, self.lead.members))

    @property
    def maps(self) -> int:
        """The maps of each sign."""
        return self.orbits * self.lead.members

    def first_orbit(self, bank: Bank) -> int:
        """Count the orbits before this bank's."""
        return sum(len(each.atoms) for each in self.banks[: self.banks.index(bank)])

    def by_map(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Turn each bank's array (orbits, members, k) into (maps, k), with 0 for spare maps."""
        joined = np.concatenate(values)
        joined = np.pad(joined, [(0, self.orbits - len(joined)), (0, 0), (0, 0)])
        return joined.swapaxes(0, 1).reshape(self.maps, -1)


def stacked(banks: Iterable[Bank]) -> list[Stack]:
    """Put banks in as few stacks as can be, keeping their order in each."""
    groups: dict[object, list[Bank]] = {}
    for bank in banks:
        shared = bank.level, bank.margin, bank.block, bank.symmetry
        groups.setdefault(shared if isinstance(bank, ThresholdBank) else bank, []).append(bank)
    return [Stack(tuple(group)) for group in groups.values()]
