"""The encoder as convolutions and pools: scaled images (n, bands, H, W) to cells.

`Taps` record what the way to the features leaves in a graph, for the heat map to go back through.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from patchpool.export.graph import Graph, Tensor
from patchpool.export.stack import Stack
from patchpool.features.bank import Bank, ThresholdBank, TriangleBank
from patchpool.features.geometry import cell_spans, halving_window, orbits, shrunk_length
from patchpool.features.pooling_kernels import MAX, MEAN
from patchpool.features.winograd import PATCH

_POOLS = {MAX: "MaxPool", MEAN: "AveragePool"}
_TO_THE_END = 2**31 - 1  # As a slice's stop. OpenCV holds it in 32 bits.

Spans = list[tuple[np.ndarray, int]]  # The cells' starts and size, down and across


class Level(NamedTuple):
    """A tensor of images, and their height and width."""

    images: Any
    size: tuple[int, int]


class Cells(NamedTuple):
    """A stack's `codes` of one sign, pooled by one `kind` into `cells` of the table."""

    stack: Stack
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
    """A covariance's `trace`, and by part: its copies, rank, gaps and inverse root."""

    stack: Stack
    spans: Spans
    shares: np.ndarray
    trace: Tensor
    parts: dict[int, tuple[int, int, Tensor, Tensor]]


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


def bank_spans(bank: Bank, level: Level, grid: int) -> Spans:
    """Where the cells lie down and across a bank's maps."""
    return [cell_spans(side, bank.margin, grid, bank.block) for side in level.size]


def spanned(spans: Spans, step: int = 1) -> list[np.ndarray]:
    """Every `step`th row and column of a bank's maps, with its cells laid end to end."""
    return [(starts[:, None] + np.arange(0, size, step)).ravel() for starts, size in spans]


def laid_out(stack: Stack, spans: Spans) -> Spans:
    """Where the cells lie in the maps that `stack_codes` gives for these `spans`.

    A pool needs even steps, and gathering them from every map is slow. So where cells overlap,
    each gets its own copy of its pixels, and the patches that straddle two copies are ignored.
    """
    if isinstance(stack.lead, TriangleBank):  # Those patches would cost more than gathering does.
        return spans
    return [
        (starts, size)
        if (np.diff(starts) == size).all()
        else (np.arange(len(starts)) * (size + PATCH - 1), size)
        for starts, size in spans
    ]


def image_means(graph: Graph, images: str) -> Tensor:
    """Give (n, 1, 1, 1), in two steps: OpenCV 4 gets a mean over three axes wrong."""
    return graph("ReduceMean", graph("ReduceMean", images, axes=[2, 3]), axes=[1])


def stack_codes(
    graph: Graph, stack: Stack, images: Tensor, spans: Spans | None = None
) -> list[Tensor]:
    """Give each sign's maps, `laid_out` for any `spans`. The triangle code is left unrectified."""
    lead = stack.lead
    if all(bank.normalised for bank in stack.banks):
        # These ignore brightness, and removing it early keeps float32 precise.
        images = images - image_means(graph, images)
    if lead.margin:
        images = graph("Pad", images, [0, 0, lead.margin, lead.margin] * 2, mode="edge")
    if isinstance(lead, TriangleBank):
        return [nearness(graph, lead, images)]
    for axis, (starts, size) in enumerate(spans or [], 2):
        if (starts != laid_out(stack, [(starts, size)])[0][0]).any():
            windows = (images.cut(at, at + size + PATCH - 1, axis) for at in starts.tolist())
            images = graph("Concat", *windows, axis=axis)
    return _threshold_codes(graph, stack, images)


def stack_cells(graph: Graph, stack: Stack, codes: Tensor, kind: int, spans: Spans) -> Tensor:
    """Pool one sign's codes into cells: (n, maps, grid, grid)."""
    if not isinstance(stack.lead, TriangleBank):
        return pool_cells(graph, codes, _POOLS[kind], spans)
    if kind == MAX:  # Maxima can be rectified afterwards, when they are few.
        return graph("Relu", pool_cells(graph, codes, "MaxPool", spans))
    return pool_cells(graph, graph("Relu", codes), _POOLS[kind], spans)


def _as_kernels(filters: np.ndarray, bands: int) -> np.ndarray:
    return filters.reshape(-1, PATCH, PATCH, bands).transpose(0, 3, 1, 2)


def _mean_and_variance(graph: Graph, planes: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Go plane by plane, since ONNX Runtime is slow to reduce a few channels."""
    mean = graph.total(*planes) * (1 / len(planes))
    gaps = [plane - mean for plane in planes]
    return mean, graph.total(*(gap * gap for gap in gaps)) * (1 / len(planes))


def patch_gains(graph: Graph, images: Tensor, floor: float, bands: int) -> Tensor:
    """Give 1/sqrt(variance + floor) of each patch.

    The mean square less the squared mean would cancel in bright, flat patches. Instead, the
    variances within pixels, between rows and between columns are added, each a sum of squares.
    """
    mean, variance = images, None
    if bands > 1:
        mean, variance = _mean_and_variance(graph, [images.cut(at, at + 1) for at in range(bands)])
    for axis, window in ((2, [PATCH, 1]), (3, [1, PATCH])):
        shifted = [mean.cut(at, at + 1 - PATCH or _TO_THE_END, axis) for at in range(PATCH)]
        mean, between = _mean_and_variance(graph, shifted)
        if variance is not None:
            between += graph("AveragePool", variance, kernel_shape=window)
        variance = between
    return graph("Reciprocal", graph("Sqrt", between + float(floor)))


def squared_lengths(graph: Graph, maps: Tensor) -> Tensor:
    """Add the squares of the maps at each position."""
    return (maps * maps).sum(1)


def _responses(graph: Graph, stack: Stack, images: Tensor, filters: np.ndarray) -> Tensor:
    """Apply `filters` (maps, patch) to patches, normalised as each map's bank has them."""
    bands, banks = stack.lead.atoms.shape[3], stack.banks
    responses = graph("Conv", images, _as_kernels(filters, bands))
    normalised = [bank for bank in banks if bank.normalised]
    gains = [patch_gains(graph, images, bank.variance_floor, bands) for bank in normalised]
    if not gains:
        return responses
    if len(banks) == 1:
        return responses * gains[0]
    # A convolution copies the gains to their banks' maps, and gives the others 1. With two factors
    # of one shape, ONNX Runtime need not take the maps out of its blocks and put them back.
    marks = stack.by_map(
        [
            np.tile(
                [float(bank is each) for each in normalised], (len(bank.atoms), bank.members, 1)
            )
            for bank in banks
        ]
    )
    joined = graph.joined(gains, 1)
    return responses * graph("Conv", joined, marks[:, :, None, None], 1 - marks.sum(axis=1))


def _threshold_codes(graph: Graph, stack: Stack, images: Tensor) -> list[Tensor]:
    banks = cast(tuple[ThresholdBank, ...], stack.banks)
    filters = [bank.filters().reshape(len(bank.atoms), bank.members, -1) for bank in banks]
    responses = _responses(graph, stack, images, stack.by_map(filters))
    limits = stack.by_map([bank.limits[:, None].repeat(bank.members, axis=1) for bank in banks])
    codes = []
    for slope, limit in zip((1.0, -1.0), limits.T, strict=True):
        # A convolution of each map alone, because runtimes fuse that with the Relu.
        slopes = np.full((stack.maps, 1, 1, 1), slope)
        excess = graph("Conv", responses, slopes, -slope * limit, group=stack.maps)
        codes.append(graph("Relu", excess))
    return codes


def nearness(graph: Graph, bank: TriangleBank, images: Tensor) -> Tensor:
    """Give how much nearer each atom is than the mean atom: the triangle code, unrectified.

    The whitened patch is needed for its length, so one more product gives every distance.
    """
    stack, size = Stack((bank,)), len(bank.whitening)
    whitened = _responses(graph, stack, images, bank.whitening @ bank.centring())
    atoms = orbits(bank.atoms, bank.symmetry).reshape(-1, bank.members, size)
    atoms = stack.by_map([atoms.astype(float)])
    terms = graph("Concat", whitened, squared_lengths(graph, whitened), axis=1)
    factors = np.c_[-2 * atoms, np.ones(len(atoms))][:, :, None, None]
    squared = graph("Conv", terms, factors, np.square(atoms).sum(axis=1))
    distances = graph("Sqrt", graph("Relu", squared))
    return graph("ReduceMean", distances, axes=[1]) - distances


def pooled_squares(graph: Graph, maps: Tensor, side: int, operator: str = "AveragePool") -> Tensor:
    """Pool over squares that do not overlap."""
    if side == 1:
        return maps
    return graph(operator, maps, kernel_shape=[side] * 2, strides=[side] * 2)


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
