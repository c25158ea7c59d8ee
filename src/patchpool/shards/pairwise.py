"""A sum whose rounding does not depend on who adds the terms, or when they arrive."""

import threading
from typing import Any

Terms = tuple[Any, ...]


class PairwiseSum:
    """Adds `count` tuples item by item, along a fixed binary tree.

    Node (level, index) is the sum of the 2**level terms from index * 2**level on. Whichever
    thread finishes the second child of a node adds the two, so no thread waits, and terms that
    arrive roughly in order leave only about log2(count) nodes alive. A process that sees just
    some of the terms passes its `nodes` on to another's `add`.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self.nodes: dict[tuple[int, int], Terms] = {}

    def add(self, index: int, value: Terms, level: int = 0) -> None:
        """Take term `index`, or a whole node of a higher level."""
        while 1 << level < self._count:
            sibling = index ^ 1
            if sibling << level < self._count:
                with self._lock:
                    other = self.nodes.pop((level, sibling), None)
                    if other is None:
                        self.nodes[level, index] = value
                        return
                left, right = (value, other) if index < sibling else (other, value)
                value = tuple(a + b for a, b in zip(left, right, strict=True))
            level, index = level + 1, index >> 1
        self.nodes[level, index] = value

    def result(self) -> Terms:
        """Return the sum, once every term has been added."""
        if not self._count:
            raise ValueError("There are no shards to add")
        (root,) = self.nodes.values()
        return root
