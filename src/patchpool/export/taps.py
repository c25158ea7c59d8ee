"""What the way to the features leaves in a graph, for the heat map to go back through."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from patchpool.features.bank import Bank

Spans = list[tuple[np.ndarray, int]]


class Cells(NamedTuple):
    """A bank's `codes` of one sign, pooled by one `kind` into `cells` of the table."""

    bank: Bank
    spans: Spans
    kind: int
    codes: str
    cells: str
    first_row: int


class Pooling(NamedTuple):
    """Like `features`, whose `rows` of the table (area, members, features) were gathered."""

    features: np.ndarray
    kind: int
    rows: np.ndarray


class Roots(NamedTuple):
    """A covariance's `trace`, and for each part: its copies, rank, gaps and inverse root."""

    bank: Bank
    spans: Spans
    shares: np.ndarray
    trace: str
    parts: list[tuple[int, int, str, str]]


@dataclass
class Taps:
    """The `table` of all cells, and what it was made of and into."""

    table: str = ""
    cells: list[Cells] = field(default_factory=list)
    poolings: list[Pooling] = field(default_factory=list)
    roots: list[Roots] = field(default_factory=list)
