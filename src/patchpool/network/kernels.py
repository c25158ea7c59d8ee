"""Kernels on maps, which are float32 (images, BORDER + rows + BORDER, the same across, channels).

Only the inside of a map is written, so its border keeps what it was given. A map that is written
has a multiple of LANES channels.
"""

from typing import Any

import numpy as np

from patchpool.jit import kernel, subroutine
from patchpool.simd import (
    LANES,
    TILE_ROWS,
    advance,
    fma,
    has_wide_registers,
    larger,
    load,
    multiply_narrow,
    multiply_wide,
    pointer,
    splat,
    store,
    where_positive,
)

BORDER = 2
_WIDE = 2 * LANES
_BLOCK_PLACES = 128  # Of a weight gradient's sum, so that both operands stay in the first cache.


@subroutine
def inside(maps: Any) -> Any:
    """The rows and columns of a map, without its border."""
    return maps.shape[1] - 2 * BORDER, maps.shape[2] - 2 * BORDER


@subroutine
def place(maps: Any, image: int, row: int, column: int) -> Any:
    """The address of one place's channels."""
    _, rows, columns, channels = maps.shape
    at = (image * rows + row + BORDER) * columns + column + BORDER
    return advance(pointer(maps), at * channels)


@subroutine
def _multiply(
    scalars: Any, strides: Any, rows: Any, row_strides: Any, counts: Any, left: int, tile: Any
) -> int:
    """Fill a tile with as many of the channels that are `left` as the registers hold."""
    if has_wide_registers() and left >= _WIDE:
        multiply_wide(scalars, strides, rows, row_strides, counts, tile, _WIDE)
        return _WIDE
    multiply_narrow(scalars, strides, rows, row_strides, counts, tile, _WIDE)
    return LANES


@subroutine
def _finish(ends: Any, start: int, stop: int, adds: bool, bias: Any, floor: Any) -> None:
    """Complete one vector of each of a tile's rows from `start` to `stop`, and store it."""
    tile, added, target, width = ends
    for row in range(start, stop):
        total = load(tile, row * _WIDE)
        if adds:
            total = total + load(added, row * width)
        store(target, row * width, larger(total + bias, floor))


@kernel
def convolve(
    source: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    addend: np.ndarray,
    floor: float,
    out: np.ndarray,
) -> None:
    """`out = max(source ⋆ weights + bias + addend, floor)`, with weights (side, side, in, out).

    The `addend` may have no images, or be `out` itself.
    """
    side, _, channels, width = weights.shape
    (rows, columns), scratch = inside(out), np.empty(TILE_ROWS * _WIDE, np.float32)
    tile, least, reach = pointer(scratch), splat(floor), side // 2
    # A row too short for a tile takes one place at a time, in all of the tile's rows.
    count = TILE_ROWS if columns >= TILE_ROWS else 1
    strides = channels * (count > 1), 1, source.shape[2] * channels
    steps, counts = (width, side * channels * width), (side * channels, side)
    for image in range(len(out)):
        for y in range(rows):
            for wanted in range(0, columns, count):
                x, first = min(wanted, columns - count), 0
                window, target = place(source, image, y - reach, x - reach), place(out, image, y, x)
                added = place(addend, image, y, x)
                while first < width:
                    own = advance(pointer(weights), first)
                    done = _multiply(window, strides, own, steps, counts, width - first, tile)
                    for lane in range(0, done, LANES):
                        at, own = first + lane, advance(tile, lane)
                        ends = own, advance(added, at), advance(target, at), width
                        offset = load(pointer(bias), at)
                        if x < wanted or count < TILE_ROWS:
                            _finish(ends, wanted - x, count, len(addend) > 0, offset, least)
                        elif len(addend):  # With constants, these two are unrolled.
                            _finish(ends, 0, TILE_ROWS, True, offset, least)
                        else:
                            _finish(ends, 0, TILE_ROWS, False, offset, least)
                    first += done
    scratch[0] = 0  # Keeps it alive until here.


@kernel
def add_weight_gradient(source: np.ndarray, slopes: np.ndarray, out: np.ndarray) -> None:
    """Add the gradient of `convolve`'s weights to `out`, given the `slopes` of its sums."""
    side, _, channels, width = out.shape
    (rows, columns), scratch = inside(slopes), np.empty(TILE_ROWS * _WIDE, np.float32)
    tile, reach, run = pointer(scratch), side // 2, side * channels
    count, block = TILE_ROWS if run >= TILE_ROWS else 1, max(_BLOCK_PLACES // columns, 1)
    strides = int(count > 1), channels, source.shape[2] * channels
    steps = width, slopes.shape[2] * width
    for image in range(len(slopes)):
        for top in range(0, rows, block):
            counts = columns, min(block, rows - top)
            for y in range(side):
                for wanted in range(0, run, count):
                    start, first = min(wanted, run - count), 0
                    window = advance(place(source, image, top + y - reach, -reach), start)
                    target = advance(pointer(out), (y * run + start) * width)
                    while first < width:
                        own = advance(place(slopes, image, top, 0), first)
                        done = _multiply(window, strides, own, steps, counts, width - first, tile)
                        for lane in range(0, done, LANES):
                            for row in range(wanted - start, count):
                                at = row * width + first + lane
                                store(target, at, load(target, at) + load(tile, row * _WIDE + lane))
                        first += done
    scratch[0] = 0  # Keeps it alive until here.


@kernel
def gate(slopes: np.ndarray, values: np.ndarray, bias_gradient: np.ndarray) -> None:
    """Clear the slopes where any `values` were rectified, and add up the rest by channel."""
    (rows, columns), width = inside(slopes), slopes.shape[3]
    for image in range(len(slopes)):
        for y in range(rows):
            own, tests = place(slopes, image, y, 0), place(values, image, y, 0)
            for lane in range(0, width, LANES):
                total = load(pointer(bias_gradient), lane)
                for at in range(lane, columns * width, width):
                    slope = load(own, at)
                    if len(values):
                        slope = where_positive(load(tests, at), slope)
                        store(own, at, slope)
                    total = total + slope
                store(pointer(bias_gradient), lane, total)


@kernel
def halve(source: np.ndarray, out: np.ndarray) -> None:
    """Keep the largest value in each square of four places."""
    (rows, columns), width = inside(out), out.shape[3]
    for image in range(len(out)):
        for y in range(rows):
            upper, lower = place(source, image, 2 * y, 0), place(source, image, 2 * y + 1, 0)
            target = place(out, image, y, 0)
            for x in range(columns):
                for lane in range(0, width, LANES):
                    at = 2 * x * width + lane
                    left = larger(load(upper, at), load(lower, at))
                    right = larger(load(upper, at + width), load(lower, at + width))
                    store(target, x * width + lane, larger(left, right))


@kernel
def halve_back(
    slopes: np.ndarray, values: np.ndarray, source: np.ndarray, adds: bool, out: np.ndarray
) -> None:
    """Pass the `slopes` of `halve`'s `values` to the places of its `source` that held them."""
    (rows, columns), width = inside(out), out.shape[3]
    for image in range(len(out)):
        for y in range(rows):
            own, peaks = place(slopes, image, y // 2, 0), place(values, image, y // 2, 0)
            held, target = place(source, image, y, 0), place(out, image, y, 0)
            for x in range(columns):
                for lane in range(0, width, LANES):
                    at, coarse = x * width + lane, (x >> 1) * width + lane
                    slope = load(own, coarse)
                    slope = slope - where_positive(load(peaks, coarse) - load(held, at), slope)
                    store(target, at, slope + load(target, at) if adds else slope)


@subroutine
def _between(near: Any, far: Any) -> Any:
    return fma(far - near, splat(0.25), near)


@kernel
def double(source: np.ndarray, out: np.ndarray) -> None:
    """Interpolate bilinearly to twice the rows and columns, repeating the edges."""
    (rows, columns), width = inside(source), out.shape[3]
    for image in range(len(out)):
        for y in range(2 * rows):
            other = min(max((y >> 1) + 2 * (y & 1) - 1, 0), rows - 1)
            near, far = place(source, image, y >> 1, 0), place(source, image, other, 0)
            target = place(out, image, y, 0)
            for lane in range(0, width, LANES):
                before = here = _between(load(near, lane), load(far, lane))
                for x in range(columns):
                    at = min(x + 1, columns - 1) * width + lane
                    after = _between(load(near, at), load(far, at))
                    store(target, 2 * x * width + lane, _between(here, before))
                    store(target, (2 * x + 1) * width + lane, _between(here, after))
                    before, here = here, after


@subroutine
def _down_column(lines: Any, at: int) -> Any:
    outer = load(lines[0], at) + load(lines[3], at)
    return fma(load(lines[1], at) + load(lines[2], at), splat(3), outer)


@kernel
def double_back(slopes: np.ndarray, adds: bool, out: np.ndarray) -> None:
    """Apply the transpose of `double`."""
    (rows, columns), width = inside(out), out.shape[3]
    for image in range(len(out)):
        for y in range(rows):
            lines = (
                place(slopes, image, max(2 * y - 1, 0), 0),
                place(slopes, image, 2 * y, 0),
                place(slopes, image, 2 * y + 1, 0),
                place(slopes, image, min(2 * y + 2, 2 * rows - 1), 0),
            )
            target = place(out, image, y, 0)
            for lane in range(0, width, LANES):
                before = left = _down_column(lines, lane)
                for x in range(columns):
                    right = _down_column(lines, (2 * x + 1) * width + lane)
                    after = _down_column(lines, min(2 * x + 2, 2 * columns - 1) * width + lane)
                    total = fma(left + right, splat(3), before + after) * splat(1 / 16)
                    at = x * width + lane
                    store(target, at, total + load(target, at) if adds else total)
                    before, left = right, after


@kernel
def fill_input(values: np.ndarray, scale: np.ndarray, shift: np.ndarray, out: np.ndarray) -> None:
    """Write `values·scale + shift`, of (images, rows, columns, channels), and repeat its edges."""
    _, rows, columns, channels = values.shape
    run = columns * channels
    scales, shifts = np.empty(run, np.float32), np.empty(run, np.float32)
    for x in range(columns):
        for channel in range(channels):
            scales[x * channels + channel] = scale[channel]
            shifts[x * channels + channel] = shift[channel]
    for image in range(len(out)):
        for y in range(-BORDER, rows + BORDER):
            line = advance(pointer(values), (image * rows + min(max(y, 0), rows - 1)) * run)
            target = place(out, image, y, 0)
            for at in range(run):
                target[at] = line[at] * scales[at] + shifts[at]
            left = advance(target, -BORDER * channels)
            for at in range(BORDER * channels):
                left[at] = target[at % channels]
                target[run + at] = target[run - channels + at % channels]


@kernel
def decide(scores: np.ndarray, classes: np.ndarray, confidence: np.ndarray) -> None:
    """From (rows, columns, classes), write the best class and its probability out of 255."""
    rows, columns, count = scores.shape
    planes, best = np.empty((count, columns), np.float32), np.empty(columns, np.int32)
    peak, mass = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for y in range(rows):
        for x in range(columns):
            best[x], peak[x], mass[x] = 0, -np.inf, 0
        for at in range(count):
            for x in range(columns):
                planes[at, x] = scores[y, x, at]
            for x in range(columns):
                best[x] = at if planes[at, x] > peak[x] else best[x]
                peak[x] = max(planes[at, x], peak[x])
        for at in range(count):
            for x in range(columns):
                mass[x] += _rough_exp(planes[at, x] - peak[x])
        for x in range(columns):
            mass[x] = np.float32(255) / mass[x] + np.float32(0.5)
        for x in range(columns):
            classes[y, x], confidence[y, x] = best[x], np.int32(mass[x])


@subroutine
def _rough_exp(exponent: Any) -> Any:
    """Good enough for a byte, and unlike the library's it is vectorised."""
    part = max(exponent, np.float32(-16)) * np.float32(1 / 256)
    power = np.float32(1) + part + part * part * np.float32(0.5)
    for _ in range(8):
        power *= power
    return power
