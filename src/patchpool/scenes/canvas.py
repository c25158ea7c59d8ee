"""An array as large as a scene, kept on disk, and the blocks in which it is worked on."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from patchpool.images.windows import Window


class Canvas:
    """Rows and columns of values, which are read and written by windows.

    A memory map would count as this process's memory, and crash it on a full disk.
    """

    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> None:
        self._file, self.shape, self.dtype = file, shape, np.dtype(dtype)
        self.size = shape[0], shape[1]
        self._pixel_bytes = math.prod(shape[2:]) * self.dtype.itemsize

    def _seek(self, row: int, column: int) -> None:
        self._file.seek((row * self.size[1] + column) * self._pixel_bytes)

    def __getitem__(self, window: Window) -> np.ndarray:
        rows, columns = (range(side)[span] for side, span in zip(self.size, window, strict=True))
        lines = []
        for row in rows:
            self._seek(row, columns.start)
            lines.append(self._file.read(len(columns) * self._pixel_bytes))
        values = np.frombuffer(bytearray().join(lines), self.dtype)
        return values.reshape(len(rows), len(columns), *self.shape[2:])

    def __setitem__(self, window: Window, values: np.ndarray) -> None:
        for row, line in enumerate(np.asarray(values, self.dtype), window[0].start):
            self._seek(row, window[1].start)
            self._file.write(line.tobytes())


@contextmanager
def open_canvas(folder: Path, shape: tuple[int, ...], dtype: Any = np.uint8) -> Iterator[Canvas]:
    """Make one in a file that has no name, so that not even a killed run leaves it behind."""
    with TemporaryFile(dir=folder) as file:
        yield Canvas(file, shape, dtype)
