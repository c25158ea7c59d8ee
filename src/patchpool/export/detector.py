"""A detector in a graph, for one image."""

from typing import cast

import numpy as np

from patchpool.export.alignment import pose, turned
from patchpool.export.cells import Level, halved, image_means, pooled_squares, stack_codes
from patchpool.export.graph import Graph, Tensor
from patchpool.export.inspection import is_unfamiliar, spread_out, without_specks
from patchpool.export.stack import stacked
from patchpool.features.alignment import centred_places
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import GRIDS, LEVELS, STRIDES
from patchpool.features.spreading import spreading
from patchpool.model.flaw_head import (
    BLURS,
    GRIDS_OF_DISTANCES,
    SEEN_AXES,
    SURROUND_BLUR,
    edge_nearness,
)
from patchpool.model.frame_check import LEAST_MEAN
from patchpool.model.mixture import Mixture
from patchpool.model.model import DenseModel
from patchpool.model.one_class import GROUND_BLUR, GROUND_LEVEL, MAP_BLURS, OneClassHead
from patchpool.model.places import Places
from patchpool.tasks import Detection
from patchpool.tasks.anomalies.findings import UNFAMILIAR_SCORE


def _points(graph: Graph, encoder: DenseEncoder, image: Level) -> list[Tensor]:
    """Give each grid's points, (cells, axes)."""
    levels, points = [image], []
    while len(levels) < LEVELS:
        levels.append(halved(graph, levels[-1]))
    stacks = stacked(encoder.banks)
    codes = [stack_codes(graph, stack, levels[stack.lead.level].images) for stack in stacks]
    for pools, stride, projection in zip(GRIDS, STRIDES, encoder.projections, strict=True):
        pooled, rows, first = [], [], 0
        for level, kind, weight in pools:
            pool, axes = "MaxPool" if kind == "max" else "AveragePool", {}
            for bank in (bank for bank in encoder.banks if bank.level == level):
                own = projection.axes[first : (first := first + bank.map_count)] * weight**0.5
                axes[bank] = own.reshape(len(bank.atoms), bank.members, bank.signs, -1)
            for stack, signed in zip(stacks, codes, strict=True):
                for sign in (0, 1) if stack.lead.level == level else ():
                    pooled.append(pooled_squares(graph, signed[sign], stride >> level, pool))
                    rows.append(stack.by_map([axes[bank][:, :, sign] for bank in stack.banks]))
        roots = graph("Sqrt", graph("Concat", *pooled, axis=1))
        projected = graph(
            "Conv", roots, np.vstack(rows).T[:, :, None, None], -projection.mean @ projection.axes
        )
        points.append(projected.reshape(projection.axes.shape[1], -1).T)
    return points


def _distances(graph: Graph, part: Mixture | Places, points: Tensor) -> Tensor:
    """Give the part's `distances`, as (cells, 1)."""
    if isinstance(part, Mixture):
        centres, count = part.centres[:, :-2], part.centres.shape[1] - 2
        nearest = graph("ArgMax", points @ centres.T + part.nearness, axis=1)
        offsets = points.reshape(-1, 1, count) - graph("Gather", centres, nearest)
        matrices = graph("Gather", part.whitening, nearest).reshape(-1, count, count)
        found = (offsets @ matrices).reshape(-1, count).reduced("L2", 1)
    else:
        cells, count, axes = part.prototypes.shape
        gaps = graph("Concat", *[points.cut(0, axes)] * count, axis=1) - part.exact.reshape(
            cells, -1
        )
        found = gaps.reshape(-1, axes).reduced("L2", 1).reshape(cells, count).reduced("Min", 1)
    return (found - part.usual[:, None]) / part.spread[:, None]


def _surroundings(points: Tensor, grid: tuple[int, int]) -> Tensor:
    """Give the mean point around each cell of the finest grid, (cells, axes)."""
    down, across = (spreading(side, 1, SURROUND_BLUR).T for side in grid)
    blurred = points.cut(0, SEEN_AXES)
    for matrix in (down, across):  # Each turn takes the leading axis, and leaves it last.
        blurred = blurred.reshape(len(matrix), -1).T @ matrix
    return blurred.reshape(SEEN_AXES, -1).T


def _cell_scores(
    graph: Graph, head: OneClassHead, points: list[Tensor], grid: tuple[int, int]
) -> Tensor:
    """Give `OneClassHead.cell_scores`, as (cells, 1)."""
    parts: list[Mixture | Places] = [*head.mixtures, *head.places]
    scoring, columns = head.scoring, list[Tensor | np.ndarray]()
    for at, (part, index) in enumerate(zip(parts, GRIDS_OF_DISTANCES, strict=False)):
        found, repeat = _distances(graph, part, points[index]), STRIDES[index] // STRIDES[0]
        found -= graph("Clip", found.reduced("Mean", 0), -scoring.drift, scoring.drift)
        own = grid[0] // repeat, grid[1] // repeat
        cells = np.ravel_multi_index(tuple(np.indices(grid) // repeat), own).ravel()
        columns += [graph("Gather", found, cells), spread_out(found, own, repeat, BLURS[index])]
        if at < len(points):
            columns.append(graph("Gather", points[at].cut(0, SEEN_AXES), cells))
        columns += [edge_nearness(*grid).reshape(-1, 2)] * (at == len(points) - 1)
    if head.places:
        columns.append(_surroundings(points[0], grid))
    inputs, odds = graph("Concat", *columns, axis=1), []
    for network in head.networks:
        units = graph("Relu", graph("Gemm", inputs, network.hidden, network.offsets))
        odds.append(graph("Gemm", units, network.weights[:, None], network.bias))
    scores = graph("Max", odds[0], scoring.least_odds) + inputs @ head.direct[:, None]
    if scoring.centring:
        scores -= scores.reduced("Mean", 0) * scoring.centring
    return graph.total(scores, *(graph("Relu", known) for known in odds[1:]))


def _ground_detail(graph: Graph, frame: Level, bands: int) -> Tensor:
    """Give `ground_detail`, as (cells, 1)."""
    for _ in range(GROUND_LEVEL):
        frame = halved(graph, frame)
    planes = (frame.images.cut(band, band + 1).reshape(-1, 1) for band in range(bands))
    gaps = (graph("Abs", own - spread_out(own, frame.size, 1, GROUND_BLUR)) for own in planes)
    apart = halved(graph, Level(graph.total(*gaps).reshape(1, 1, *frame.size), frame.size)).images
    return (apart / (graph("Abs", image_means(graph, frame.images)) + LEAST_MEAN)).reshape(-1, 1)


def _in_frame(
    graph: Graph, model: DenseModel, scores: Tensor, turn: Tensor, shift: Tensor, frame: Level
) -> Tensor:
    """Turn the scores back, with the ground's where the view left it out."""
    grid, shape, back = model.encoder.grid, model.encoder.map_shape, turn.T
    shift = back @ shift / -float(STRIDES[0])
    seen = turned(graph, Level(scores, grid), 1, back, shift, shape).images.reshape(-1, 1)
    past = (
        graph("Abs", back @ centred_places(*shape, 1) + shift) - (np.array(grid)[:, None] - 1) / 2
    )
    ground = _ground_detail(graph, frame, model.pixel_format.bands) * model.head.scoring.ground_gain
    unseen = past.reduced("Max", 0).reshape(-1, 1).reaches(0.0)
    both = seen.replaced(unseen, ground + scores.reduced("Mean", 0))
    return both.replaced(seen.reaches(seen.reduced("Max", 0)), scores.reduced("Max", 0))


def detect(graph: Graph, model: DenseModel, images: Tensor) -> tuple[Tensor, Tensor]:
    """Give the score (1, 1) of a working image (1, bands, H, W), and its map (1, cells)."""
    encoder, size, shape = model.encoder, model.pixel_format, model.encoder.map_shape
    if encoder.ignore is not None:
        planes, marks = images.reshape(size.bands, -1), encoder.ignore.reshape(1, -1).astype(float)
        # The paint is a product of matrices, since OpenCV 5.1 cannot broadcast both ways here.
        planes = planes * (1 - marks) + planes @ encoder.rim[:, None] @ marks
        images = planes.reshape(1, size.bands, size.height, size.width)
    frame = Level(images, (size.height, size.width))
    if encoder.brightness is not None:
        images = images * encoder.brightness / graph("Max", image_means(graph, images), 1.0)
    if encoder.band_axes is not None:
        images = graph("Conv", images, encoder.band_axes.T[:, :, None, None])
    image, bands = Level(images, frame.size), encoder.banks[0].atoms.shape[3]
    if encoder.view:
        turn, shift = pose(graph, image, bands, encoder.reach)
        image = turned(graph, image, bands, turn, shift, encoder.view)
    scores = _cell_scores(graph, model.head, _points(graph, encoder, image), encoder.grid)
    if encoder.view:
        scores = _in_frame(graph, model, scores, turn, shift, frame)
    if (ignored := encoder.ignored_cells) is not None:
        scores = scores.replaced(ignored.reshape(-1, 1).astype(float), scores.reduced("Min", 0))
    raised = graph("Max", scores, model.head.scoring.floor)
    heat = graph.total(*(spread_out(raised, shape, 1, blur) for blur in MAP_BLURS))
    heat /= float(len(MAP_BLURS))
    if (task := cast(Detection, model.task)).least_cells:
        scores = without_specks(graph, scores, shape, task)
    score = scores.reduced("Max", 0)
    if check := model.head.frame_check:
        score = score.replaced(is_unfamiliar(graph, check, frame), UNFAMILIAR_SCORE)
    return score, heat.reshape(1, -1)
