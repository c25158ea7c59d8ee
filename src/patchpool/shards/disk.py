"""One shard as one file: a line of JSON naming the arrays, their bytes, and a CRC-32."""

import json
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from patchpool.shards.stored import Arrays

_CHECKSUM_BYTES = 4


def write_shard(path: Path, arrays: Arrays) -> None:
    """Write C-contiguous arrays of plain types."""
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = json.dumps(layout).encode() + b"\n"
    checksum = zlib.crc32(header)
    with path.open("wb") as file:
        file.write(header)
        for content in _contents(arrays):
            file.write(content)
            checksum = zlib.crc32(content, checksum)
        file.write(checksum.to_bytes(_CHECKSUM_BYTES))


def read_shard(path: Path) -> Arrays:
    """Read a shard into new arrays. Raises OSError if it is missing or cut short.

    A memory map would save a copy, but would count as resident and hold the file open for as
    long as any result was a view of it.
    """
    with path.open("rb") as file:
        try:
            layout = json.loads(file.readline())
        except ValueError as error:
            raise OSError("the file is damaged") from error
        arrays = {name: np.empty(shape, dtype) for name, dtype, shape in layout}
        for content in _contents(arrays):
            if file.readinto(content) != len(content):
                raise OSError("the file is cut short")
    return arrays


def is_intact(path: Path) -> bool:
    """Check a file against its checksum, before trusting any of it."""
    block = 2**20
    with path.open("rb") as file:
        size = file.seek(0, 2) - _CHECKSUM_BYTES
        file.seek(0)
        checksum = 0
        for start in range(0, size, block):
            checksum = zlib.crc32(file.read(min(block, size - start)), checksum)
        return size > 0 and file.read() == checksum.to_bytes(_CHECKSUM_BYTES)


def _contents(arrays: Arrays) -> Iterator[memoryview]:
    return (array.reshape(-1).view(np.uint8).data for array in arrays.values())
