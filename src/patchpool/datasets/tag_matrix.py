"""Several tags for each image, as an indicator matrix that knows its columns' names."""

from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

import numpy as np

from patchpool.errors import DataError
from patchpool.messages import some_of

MAX_TAGS = 1000


class TagMatrix(np.ndarray):
    """Floats (images, tags): 1 if an image has a tag, 0 if it has not, and NaN if that is unknown.

    `columns` names the tags, or is None. Only indexing, copying and pickling keep the names, since
    any other change might reorder them. `unlisted` is the value of a tag that has no column: 0 if
    each image's tags were listed, and otherwise unknown. But no image has a tag that is `unticked`:
    one whose column was wholly empty, in a table of ticks.
    """

    columns: list[Any] | None = None
    unlisted: float = np.nan
    unticked: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, values: Any, columns: Sequence[Any] | None = None, unlisted: float = np.nan
    ) -> "TagMatrix":
        """Check an array, a sparse matrix or a data frame, whose columns then name the tags."""
        columns = getattr(values, "columns", None) if columns is None else columns
        others = getattr(values, "unlisted", unlisted), getattr(values, "unticked", ())
        if len(shape := np.shape(values)) != 2 or not shape[1]:
            raise DataError(f"Tags need a row of 0 and 1 for each image, not the shape {shape}")
        check_tag_count(shape[1])
        try:
            if hasattr(values, "toarray"):
                values = values.toarray()
            elif hasattr(values, "isna"):  # NumPy cannot convert pandas' own mark for a gap.
                values = values.to_numpy(np.float32, na_value=np.nan)
            values = np.asarray(values, np.float32)
        except (TypeError, ValueError) as error:
            raise DataError(f"Each tag must be 0, 1, or NaN if it is unknown: {error}") from error
        if len(odd := np.unique(values[(values != 0) & (values != 1) & ~np.isnan(values)])):
            listed = some_of([f"{each:g}" for each in odd])
            raise DataError(f"Each tag must be 0, 1, or NaN if it is unknown, and not {listed}")
        return _named(values, None if columns is None else list(columns), *others)

    def __getitem__(self, key: Any) -> Any:
        part = np.asarray(self)[key]
        across: Any = key[1] if isinstance(key, tuple) and len(key) > 1 else ...
        if np.ndim(part) != 2 or across is None or np.ndim(across) > 1:
            return part
        columns = self.columns and np.array(self.columns, object)[across].tolist()
        if not isinstance(columns, list) or len(columns) != part.shape[1]:
            return _named(part, None)
        return self._like(part, columns) if columns == self.columns else _named(part, columns)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Sums and comparisons are plain arrays."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (np.asarray(self), self.columns, self.unlisted, self.unticked)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def copy(self, order: Any = "C") -> Any:
        """Copy the values, and keep the names."""
        return self._like(np.array(self, order=order), self.columns)

    def places(self, columns: Sequence[Any]) -> list[int]:
        """Find each name's column, or −1. Failing its own spelling, another will do."""
        exact = {name: at for at, name in enumerate(self.columns or ())}
        wanted = set(columns)
        loose = {tag_key(str(name)): at for name, at in exact.items() if name not in wanted}
        return [exact.get(name, loose.get(tag_key(str(name)), -1)) for name in columns]

    def under(self, columns: Sequence[Any]) -> "TagMatrix":
        """Give the columns of these names, in this order."""
        padded = np.c_[self, np.full(len(self), self.unlisted, np.float32)]
        chosen = padded[:, places := self.places(columns)]
        unticked = set(map(tag_key, self.unticked))
        for at, name in enumerate(columns):
            if places[at] < 0 and tag_key(str(name)) in unticked:
                chosen[:, at] = 0
        return self._like(chosen, list(columns))

    def _like(self, values: np.ndarray, columns: list[Any] | None) -> "TagMatrix":
        return _named(values, columns, self.unlisted, self.unticked)


def _named(
    values: np.ndarray,
    columns: list[Any] | None,
    unlisted: float = np.nan,
    unticked: tuple[str, ...] = (),
) -> TagMatrix:
    matrix = values.view(TagMatrix)
    matrix.columns, matrix.unlisted, matrix.unticked = columns, unlisted, unticked
    return matrix


def tag_key(name: str) -> str:
    """What the spellings of one tag have in common."""
    return normalize("NFKC", name).casefold().rstrip(".")


def check_tag_count(count: int) -> None:
    """Refuse too many tags, before a matrix is made for them."""
    if count > MAX_TAGS:
        raise DataError(f"There are {count:,} tags, and the limit is {MAX_TAGS:,}")


def joined_labels(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Put the labels of several sets end to end, matching any tags by name."""
    if not (matrices := [part for part in parts if isinstance(part, TagMatrix)]):
        return np.concatenate(parts)
    columns: list[Any] = []
    for part in matrices:
        matched = part.places(columns)
        columns += [name for at, name in enumerate(part.columns or ()) if at not in matched]
    named = [part.under(columns) if columns else part for part in matrices]
    return TagMatrix.of(np.concatenate(named), columns or None)
