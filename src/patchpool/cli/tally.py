"""Counting `predict`'s answers, in all and by group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from patchpool.cli.rows import Row
from patchpool.messages import counted, some_of

_MOST_ANSWERS, _MOST_GROUPS = 20, 200


class Tally:
    """An unfamiliar image counts under its answer, and also as unfamiliar."""

    def __init__(self, groups: Sequence[str] | None) -> None:
        self._groups, self.images, self.failed = groups, 0, 0
        self._sizes, self._counts = Counter[str](), defaultdict[str, Counter[str]](Counter)
        self._total = Counter[str]()

    def add(self, rows: Iterable[Row]) -> None:
        """Count the next images."""
        for row in rows:
            answers = ["unreadable"] if "error" in row else [row.get("label", "")]
            answers = [each for each in answers + ["unfamiliar"] * row.get("unfamiliar", 0) if each]
            self._total.update(answers)
            if self._groups is not None:
                self._counts[self._groups[self.images]].update(answers)
                self._sizes[self._groups[self.images]] += 1
            self.images, self.failed = self.images + 1, self.failed + ("error" in row)

    def lines(self) -> list[str]:
        """Word the counts."""
        from patchpool.cli.wording import table  # One image needs no counts, and starts sooner.

        def worded(counts: Counter[str]) -> str:
            return some_of(
                [f"{count:,} {name}" for name, count in counts.most_common()], _MOST_ANSWERS
            )

        rows = [
            (group, counted(size, "image"), worded(self._counts[group]))
            for group, size in sorted(self._sizes.items())
        ]
        rest = [f"  and {counted(len(rows) - _MOST_GROUPS, 'more group')}"] * (
            len(rows) > _MOST_GROUPS
        )
        title = ": ".join(filter(None, (counted(self.images, "image"), worded(self._total)))) + "."
        return [title, *table(rows[:_MOST_GROUPS], "<><"), *rest]
