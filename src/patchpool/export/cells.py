"""The encoder as convolutions and pools: scaled images (n, bands, H, W) to cells.

`Taps` record what the way to the features leaves in a graph, for the heat map to go back through.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import helmert

from patchpool.export.graph import Graph, Tensor
from patchpool.features.bank import Bank, ThresholdBank, TriangleBank
from patchpool.features.geometry import cell_spans, halving_window, orbits, shrunk_length
from patchpool.features.pooling_kernels import MAX, MEAN
from patchpool.features.winograd import PATCH
from patchpool.simd import padded

_POOLS = {MAX: "MaxPool", MEAN: "AveragePool"}
# ONNX Runtime's fast convolutions and pools take maps in blocks of 8 or 16.
_MAP_BLOCK = 16

Spans = list[tuple[np.ndarray, int]]  # The cells' starts and size, down and across


class Level(NamedTuple):
    """A tensor of images, and their height and width."""

    images: Any
    size: tuple[int, int]


class Cells(NamedTuple):
    """A bank's `codes` of one sign, pooled by one `kind` into `cells` of the table."""

    bank: Bank
    spans: Spans
    kind: int
    codes: Tensor
    cells: Tensor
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
    trace: Tensor
    parts: list[tuple[int, int, Tensor, Tensor]]


@dataclass
class Taps:
    """The `table` of all cells, and what it was made of and into."""

    table: Tensor = field(init=False)
    cells: list[Cells] = field(default_factory=list)
    poolings: list[Pooling] = field(default_factory=list)
    roots: list[Roots] = field(default_factory=list)


def halved(graph: Graph, level: Level) -> Level:
    """Halve the images, as `geometry.halve` does."""
    window = [halving_window(side) for side in level.size]
    images = graph("AveragePool", level.images, kernel_shape=window, strides=[2, 2])
    return Level(images, (shrunk_length(level.size[0], 1), shrunk_length(level.size[1], 1)))


def map_count(bank: Bank) -> int:
    """Count the maps of each sign: one for each filter, then any spare ones that fill a block."""
    count = len(bank.atoms) * bank.members
    return padded(count, _MAP_BLOCK) if isinstance(bank, ThresholdBank) else count


def bank_spans(bank: Bank, level: Level, grid: int) -> Spans:
    """Where the cells lie down and across a bank's maps."""
    return [cell_spans(side, bank.margin, grid, bank.block) for side in level.size]


def spanned(spans: Spans, step: int = 1) -> list[np.ndarray]:
    """Every `step`th row and column of a bank's maps, with its cells laid end to end."""
    return [(starts[:, None] + np.arange(0, size, step)).ravel() for starts, size in spans]


def image_means(graph: Graph, images: str) -> Tensor:
    """Give (n, 1, 1, 1), in two steps: OpenCV 4 gets a mean over three axes wrong."""
    return graph("ReduceMean", graph("ReduceMean", images, axes=[2, 3]), axes=[1])


def bank_codes(graph: Graph, bank: Bank, level: Level, signs: list[int]) -> dict[int, Tensor]:
    """Give the maps of each of `signs`. The triangle code is left unrectified."""
    images = level.images
    if bank.normalised:  # These ignore brightness, and removing it early keeps float32 precise.
        images = images - image_means(graph, images)
    if bank.margin:
        images = graph("Pad", images, [0, 0, bank.margin, bank.margin] * 2, mode="edge")
    if isinstance(bank, TriangleBank):
        return {0: nearness(graph, bank, images)}
    assert isinstance(bank, ThresholdBank)
    return _threshold_codes(graph, bank, images, signs)


def bank_cells(graph: Graph, bank: Bank, codes: Tensor, kind: int, spans: Spans) -> Tensor:
    """Pool one sign's codes into cells: (n, maps, grid, grid)."""
    if not isinstance(bank, TriangleBank):
        return pool_cells(graph, codes, _POOLS[kind], spans)
    if kind == MAX:  # Maxima can be rectified afterwards, when they are few.
        return graph("Relu", pool_cells(graph, codes, "MaxPool", spans))
    return pool_cells(graph, graph("Relu", codes), _POOLS[kind], spans)


def _as_kernels(filters: np.ndarray, bands: int) -> np.ndarray:
    return filters.reshape(-1, PATCH, PATCH, bands).transpose(0, 3, 1, 2)


def patch_gains(graph: Graph, images: Tensor, floor: float) -> Tensor:
    """Give 1/sqrt(variance + floor) of each patch.

    The mean square less the squared mean would cancel in bright, flat patches. Instead, the
    variances within pixels, along rows and between rows are added, each a sum of squares.
    """
    mean = graph("ReduceMean", images, axes=[1])
    deviations = images - mean
    variance = graph("ReduceMean", deviations * deviations, axes=[1])
    for window in ([1, PATCH], [PATCH, 1]):
        contrasts = graph("Conv", mean, helmert(PATCH).reshape(-1, 1, *window) / PATCH**0.5)
        within = graph("AveragePool", variance, kernel_shape=window)
        variance = within + squared_lengths(graph, contrasts)
        if window[0] == 1:
            mean = graph("AveragePool", mean, kernel_shape=window)
    return graph("Reciprocal", graph("Sqrt", variance + float(floor)))


def squared_lengths(graph: Graph, maps: Tensor) -> Tensor:
    """Add the squares of the maps at each position."""
    return (maps * maps).sum(1)


def _patch_responses(graph: Graph, bank: Bank, images: Tensor, filters: np.ndarray) -> Tensor:
    responses = graph("Conv", images, _as_kernels(filters, bank.atoms.shape[3]))
    if not bank.normalised:
        return responses
    return responses * patch_gains(graph, images, bank.variance_floor)


def _threshold_codes(
    graph: Graph, bank: ThresholdBank, images: Tensor, signs: list[int]
) -> dict[int, Tensor]:
    filters = bank.filters().reshape(-1, bank.atoms[0].size)
    spare = [(0, map_count(bank) - len(filters)), (0, 0)]
    responses = _patch_responses(graph, bank, images, np.pad(filters, spare))
    limits = np.pad(bank.limits.repeat(bank.members, axis=0), spare)
    codes = {}
    for sign in signs:
        # A convolution of each map alone, because runtimes fuse that with the Relu.
        slopes = np.full((len(limits), 1, 1, 1), (-1.0) ** sign)
        shifts = -slopes.ravel() * limits[:, sign]
        codes[sign] = graph("Relu", graph("Conv", responses, slopes, shifts, group=len(limits)))
    return codes


def nearness(graph: Graph, bank: TriangleBank, images: Tensor) -> Tensor:
    """Give how much nearer each atom is than the mean atom: the triangle code, unrectified.

    The whitened patch is needed for its length, so one more product gives every distance.
    """
    whitened = _patch_responses(graph, bank, images, bank.whitening @ bank.centring())
    atoms = orbits(bank.atoms, bank.symmetry).reshape(-1, len(bank.whitening)).astype(float)
    terms = graph("Concat", whitened, squared_lengths(graph, whitened), axis=1)
    factors = np.c_[-2 * atoms, np.ones(len(atoms))][:, :, None, None]
    squared = graph("Conv", terms, factors, np.square(atoms).sum(axis=1))
    distances = graph("Sqrt", graph("Relu", squared))
    return graph("ReduceMean", distances, axes=[1]) - distances


def pool_cells(graph: Graph, maps: Tensor, operator: str, spans: Spans) -> Tensor:
    """Pool over the cells that `cell_spans` gives for each axis."""
    steps = [_even_step(starts) for starts, _ in spans]
    if all(steps):
        return graph(operator, maps, kernel_shape=[size for _, size in spans], strides=steps)
    for axis, (_, size) in enumerate(spans):
        if not steps[axis]:  # Lay the cells end to end.
            maps = graph("Gather", maps, spanned(spans)[axis], axis=2 + axis)
        window, strides = [1, 1], [1, 1]
        window[axis], strides[axis] = size, steps[axis] or size
        maps = graph(operator, maps, kernel_shape=window, strides=strides)
    return maps


def _even_step(starts: np.ndarray) -> int:
    """The distance between evenly spaced cells, or 0 if no stride gives these."""
    steps = set(np.diff(starts).tolist()) or {1}
    return steps.pop() if len(steps) == 1 else 0
