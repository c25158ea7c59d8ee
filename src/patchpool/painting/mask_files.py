"""Strokes on disk: a PNG, or for a large image a tiled TIFF that leaves its empty tiles out."""

import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from patchpool.datasets.legend import UNLABELLED, Legend
from patchpool.datasets.legend.legend import value_text
from patchpool.errors import DataError
from patchpool.files import replacing
from patchpool.images.entries import Entry, read_file
from patchpool.images.formats import MAX_PIXELS
from patchpool.images.windows import Pair
from patchpool.messages import naming, some_of
from patchpool.painting.classes import Classes
from patchpool.painting.large import labelled_squares, large_mask, squares, whole
from patchpool.painting.strokes import CELL, Strokes

_MARK = "Painted with patchpool"
_GDAL_NODATA = 42113


def is_painted(path: Path) -> bool:
    """Whether `write_mask` wrote a file."""
    return _MARK.encode() in read_file(str(path), 4096)


def _fits_bytes(legend: Legend) -> bool:
    return legend.form in ("numbers", "palette") and bool(np.max(legend.values) < UNLABELLED)


def large_suffix(size: Pair, legend: Legend) -> str:
    """Choose the format of a large image's mask. One of shades or colours has no value for gaps."""
    return ".tif" if _fits_bytes(legend) or size[0] * size[1] > MAX_PIXELS else ".png"


def _values(legend: Legend) -> bytes:
    """Give each class number's value in a large mask."""
    if not _fits_bytes(legend):
        raise DataError("beside an image this large, masks must hold class numbers below 255")
    return np.array(legend.values, np.uint8).tobytes().ljust(256, bytes([UNLABELLED]))


def read_mask(entry: Entry, legend: Legend) -> Strokes:
    """Read any mask that `train` would, or a large one."""
    with naming(entry.name), large_mask(entry) as tiff:
        if tiff:
            numbers = dict.fromkeys((UNLABELLED, *legend.unlabelled), UNLABELLED)
            numbers |= {value: at for at, value in enumerate(_values(legend)[: len(legend.names)])}
            table = np.array([numbers.get(value, -1) for value in range(256)], np.int16)

            def classes(values: np.ndarray) -> np.ndarray:
                if ((own := table[values]) < 0).any():
                    known = some_of(list(map(value_text, legend.values)), 8)
                    raise DataError(f"it holds {values[own < 0][0]}, but the classes are {known}")
                return own

            found = labelled_squares(tiff, CELL)
            return Strokes(tiff.size).changed((at, classes(values)) for at, values in found)
    return Strokes.of(legend.read(entry))


@lru_cache(maxsize=2**14)
def _tile(cell: bytes, values: bytes) -> bytes:
    return zlib.compress(zlib.decompress(cell).translate(values))


def write_mask(path: Path, strokes: Strokes, classes: Classes) -> None:
    """Write a whole file or none of it, in the format that its name asks for."""
    with replacing(path) as draft:
        if path.suffix == ".png":
            picture = classes.legend.picture(strokes.read(whole(strokes.size)))
            if not classes.indexed:  # A second palette among the masks would change their meaning.
                picture = Image.fromarray(np.asarray(picture))
            (info := PngInfo()).add_text("Comment", _MARK)
            picture.save(draft, pnginfo=info, compress_level=3)
            return
        values, cells = _values(classes.legend), strokes.cells
        places = squares(whole(strokes.size), CELL)
        tifffile.imwrite(
            draft,
            (_tile(cells[at], values) if at in cells else b"" for at in places),
            shape=strokes.size,
            dtype=np.uint8,
            tile=(CELL, CELL),
            compression="zlib",
            description=_MARK,
            metadata=None,
            extratags=[(_GDAL_NODATA, "s", 0, str(UNLABELLED), True)],
        )
