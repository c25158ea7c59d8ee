"""Rectangles of an image, as slices."""

from collections.abc import Iterator

Pair = tuple[int, int]
Window = tuple[slice, slice]


def blocks(size: Pair, height: int, width: int) -> Iterator[Window]:
    """Cover an image in reading order."""
    for top in range(0, size[0], height):
        for left in range(0, size[1], width):
            yield slice(top, min(top + height, size[0])), slice(left, min(left + width, size[1]))


def sides(window: Window) -> Pair:
    """Give its height and width."""
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def widened(window: Window, margin: int, size: Pair) -> Window:
    """Add a margin, as far as the image goes."""
    rows, columns = (
        slice(max(span.start - margin, 0), min(span.stop + margin, side))
        for span, side in zip(window, size, strict=True)
    )
    return rows, columns


def within(inner: Window, outer: Window) -> Window:
    """Count a window's rows and columns from another's corner."""
    rows, columns = (
        slice(own.start - other.start, own.stop - other.start)
        for own, other in zip(inner, outer, strict=True)
    )
    return rows, columns


def placed_in(inner: Window, outer: Window) -> Window:
    """Undo `within`."""
    rows, columns = (
        slice(own.start + other.start, own.stop + other.start)
        for own, other in zip(inner, outer, strict=True)
    )
    return rows, columns


def contains(outer: Window, inner: Window) -> bool:
    """Whether one window holds all of another."""
    pairs = zip(outer, inner, strict=True)
    return all(one.start <= other.start and other.stop <= one.stop for one, other in pairs)
