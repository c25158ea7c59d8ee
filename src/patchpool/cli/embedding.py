"""Writing embeddings as they come, to CSV, or to .npy with a list of the rows' files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np
from numpy.lib.format import write_array_header_1_0

from patchpool.cli.terminal import printable
from patchpool.errors import OptionError
from patchpool.files import replacing
from patchpool.spreadsheet import csv_text
from patchpool.table_marks import writing_table

Write = Callable[[Sequence[str], np.ndarray], None]

EMBEDDINGS = "embeddings"  # The kind of table.


def table_for(output: str) -> str:
    """Name the CSV that holds the paths: the output itself, or a list beside a .npy file."""
    suffix = Path(output).suffix.lower()
    if suffix not in (".npy", ".csv"):
        raise OptionError(f"Cannot write {output}: end its name in .npy or .csv")
    return output if suffix == ".csv" else str(Path(output).with_suffix(".paths.csv"))


def _add_rows(table: TextIO, paths: Sequence[str], values: np.ndarray) -> None:
    """NumPy's own floats are spelt in the fewest digits that read back exactly."""
    cells = (row if np.isfinite(row).all() else [""] * len(row) for row in values)
    table.write(csv_text([printable(path), *row] for path, row in zip(paths, cells, strict=True)))


def _start_array(file: BinaryIO, rows: int, columns: int) -> None:
    """NumPy pads this header so that it keeps its length as the rows grow."""
    file.seek(0)
    write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})


@contextmanager
def embedding_writer(output: str, names: list[str]) -> Iterator[Write]:
    """Yield a function that takes the next paths and their rows. A missing row is NaN."""
    path, rows = table_for(output), 0
    with writing_table(path, EMBEDDINGS) as table:
        table.write(csv_text([["path", *names * (path == output)]]))
        if path == output:
            yield lambda paths, values: _add_rows(table, paths, values)
            return

        def write(paths: Sequence[str], values: np.ndarray) -> None:
            nonlocal rows
            _add_rows(table, paths, values[:, :0])
            array.write(values.astype("<f4").tobytes())
            rows += len(values)

        with replacing(output) as array_draft, array_draft.open("wb") as array:
            _start_array(array, 0, len(names))
            yield write
            _start_array(array, rows, len(names))
