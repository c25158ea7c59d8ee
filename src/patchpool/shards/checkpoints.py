"""Shards in files, and the checkpoints in the work folder that let an interrupted run resume.

A shard's file is a line of JSON naming the arrays, their bytes, and a CRC-32.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from patchpool import __version__
from patchpool.errors import DataError
from patchpool.files import PathLike, check_writable, replacing
from patchpool.shards.stored import Arrays, checked_arrays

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


def _is_intact(path: Path) -> bool:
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


def checkpoint_paths(folder: Path | None, key: str | None, count: int) -> Sequence[Path | None]:
    """Return each shard's path, or None for each if there is no key or no work folder."""
    if folder is None or key is None:
        return [None] * count
    # Another release may compute other values from the same images and settings.
    digest = hashlib.sha256(ascii((__version__, count, key)).encode()).hexdigest()[:32]
    return [folder / f"patchpool-{digest}-{index}.shard" for index in range(count)]


def load_or_compute(path: Path | None, compute: Callable[[], Arrays]) -> tuple[Arrays, bool]:
    """Give a shard, and whether it was loaded from its checkpoint at `path`.

    An absent or damaged one is computed, and saved so that another run sees all of it or none.
    """
    with suppress(OSError):
        if path is not None and _is_intact(path):
            return read_shard(path), True
    arrays = checked_arrays(compute())
    if path is not None:
        prepare_folder(path.parent)  # A cluster's workers may have disks of their own.
        with replacing(path) as draft:
            write_shard(draft, arrays)
    return arrays, False


def remove_checkpoints(paths: Iterable[Path]) -> None:
    """Remove those that exist. A leftover is no reason to fail a finished run."""
    for path in paths:
        with suppress(OSError):
            path.unlink()


def prepare_folder(work_dir: PathLike) -> Path:
    """Make the work folder if need be, and check that it can be written."""
    folder = Path(work_dir).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "patchpool.shard")
    except (OSError, DataError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise DataError(f"Cannot use {work_dir} as the work folder: {reason}") from error
    return folder
