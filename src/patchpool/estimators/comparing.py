"""`compare`, for Python."""

from dataclasses import dataclass
from typing import Any

from patchpool import progress
from patchpool.estimators.base import model_of
from patchpool.estimators.notebook import framed
from patchpool.evaluation.comparison import pipeline
from patchpool.shards import open_executor


@dataclass(frozen=True, eq=False, repr=False)
class Compared:
    """Two models' `metrics` on the same images. In a notebook, it draws itself as the report."""

    found: pipeline.Comparison

    @property
    def metrics(self) -> dict[str, Any]:
        """What `patchpool compare --json` prints."""
        return self.found.values

    def html(self) -> str:
        """Draw the report, as a whole page."""
        from patchpool.report.comparison import comparison_page

        with open_executor() as executor:
            return comparison_page(self.found, executor)

    def __repr__(self) -> str:
        return f"Compared({self.metrics['conclusion']!r})"

    def _repr_html_(self) -> str:
        return framed(self.html())


def compare(old: Any, new: Any, X: Any, y: Any, groups: Any = None) -> Compared:
    """Say whether a new estimator is better than an old one, as the command does.

    The new one's `input_range`, `skip_unreadable` and resources apply to both.
    """
    pipeline.check_comparable(*(models := (model_of(old), model_of(new))))
    data = new._test_set(X, y, groups)
    good, skipping = new._good_among(data.labels), new.skip_unreadable
    with new._executor() as executor:
        found = pipeline.compare(*models, data, executor, good=good, skip_unreadable=skipping)
    for text in found.values["warnings"]:
        progress.warn(text)
    return Compared(found)
