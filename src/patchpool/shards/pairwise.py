"""A sum whose rounding does not depend on who adds the terms, or when they arrive."""

import threading
from typing import Any

Terms = tuple[Any, ...]


def split_evenly(span: range, parts: int) -> list[range]:
    """Cut `span` into consecutive runs. For a power of two, they are nodes of the sum's tree."""
    if parts == 1:
        return [span]
    first = parts // 2
    cut = len(span) * first // parts
    return split_evenly(span[:cut], first) + split_evenly(span[cut:], parts - first)


class PairwiseSum:
    """Adds `count` tuples item by item: the first half's sum plus the second's, recursively.

    Whichever thread finishes the later of two halves adds them, so no thread waits, and terms
    that arrive roughly in order leave only about log2(count) sums alive. A process that sees
    just some of the terms passes its `partial_sums` on to another's `add_span`.
    """

    def __init__(self, count: int) -> None:
        if not count:
            raise ValueError("There are no shards to add")
        self._whole = range(count)
        self._lock = threading.Lock()
        self.partial_sums: dict[range, Terms] = {}

    def add(self, index: int, value: Terms) -> None:
        """Take one term."""
        self.add_span(range(index, index + 1), value)

    def add_span(self, span: range, value: Terms) -> None:
        """Take the sum of one node of the tree."""
        for first, second in reversed(self._halves_above(span)):
            is_first = span == first
            with self._lock:
                other = self.partial_sums.pop(second if is_first else first, None)
                if other is None:
                    self.partial_sums[span] = value
                    return
            left, right = (value, other) if is_first else (other, value)
            value = tuple(a + b for a, b in zip(left, right, strict=True))
            span = range(first.start, second.stop)
        self.partial_sums[span] = value

    def result(self) -> Terms:
        """Return the sum, once every term has been added."""
        return self.partial_sums[self._whole]

    def _halves_above(self, span: range) -> list[tuple[range, range]]:
        halves = []
        node = self._whole
        while len(node) > len(span):
            cut = len(node) // 2
            first, second = node[:cut], node[cut:]
            halves.append((first, second))
            node = first if span.start < second.start else second
        return halves
