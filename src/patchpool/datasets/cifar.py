"""CIFAR-10's binary version, as its authors publish it.

A batch is a run of records: one byte of label, then the red, green and blue 32×32 planes.
"""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from patchpool.datasets.archives import TAR_SUFFIXES, tar_members
from patchpool.datasets.dataset import FILE_OPTIONS, Dataset, ReadOptions, join_splits
from patchpool.errors import DataError
from patchpool.images.collection import ArrayImages
from patchpool.images.entries import FileEntry

_FOLDER = "cifar-10-batches-bin"
_NAMES_FILE = "batches.meta.txt"
_TEST_BATCH = "test_batch.bin"
_BATCH = re.compile(r"data_batch_\d+\.bin|test_batch\.bin")
_RECORD_BYTES = 1 + 3 * 32 * 32
_CLASSES = 10
_MOST_MEMBERS = 8  # Before the first batch.


def is_batch(name: str) -> bool:
    """Say whether a file is named as the batches are."""
    return bool(_BATCH.fullmatch(name))


def is_cifar(path: Path) -> bool:
    """Say whether this is a batch, or a folder or a tar archive of batches."""
    if path.is_dir():
        return bool(_batches_in(path))
    if not path.name.lower().endswith(TAR_SUFFIXES):
        return path.name.lower().endswith(".bin")
    import tarfile

    with tarfile.open(path) as archive:
        first = islice(archive, _MOST_MEMBERS)
        return any(is_batch(member.name.rpartition("/")[2]) for member in first)


def read_cifar(path: Path, split: str | None, options: ReadOptions) -> Dataset:
    """Read the folder, its archive, or one batch."""
    options.refuse(FILE_OPTIONS, "CIFAR-10's batches")
    if path.name.lower().endswith(TAR_SUFFIXES) and not path.is_dir():
        named = {name.rpartition("/")[2]: entry for name, entry in tar_members(str(path))}
    else:
        files = _batches_in(path) if path.is_dir() else [path]
        files += files[0].parent.glob(_NAMES_FILE)
        named = {file.name: FileEntry.at(str(file)) for file in files}
    contents = {
        name: entry.content()
        for name, entry in named.items()
        if name == _NAMES_FILE or name.lower().endswith(".bin")
    }
    names = contents.pop(_NAMES_FILE, b"").decode().split()
    notes = [] if names else [f"Found no {_NAMES_FILE}, so the classes are numbered."]
    names = names or [str(number) for number in range(_CLASSES)]

    batches: dict[str, list[np.ndarray]] = {}
    for name, content in sorted(contents.items()):
        records = _records(name, content, len(names))
        batches.setdefault("test" if name == _TEST_BATCH else "train", []).append(records)
    splits = {}
    for name, parts in batches.items():
        records = np.concatenate(parts)
        pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
        labels = np.array(names)[records[:, 0]]
        prefix = f"{path}/{name}/" if len(batches) > 1 else f"{path}/"
        targets = records[:, 0].astype(float) if options.regression else labels
        splits[name] = Dataset(ArrayImages(pixels, prefix), targets)
    dataset = join_splits(splits, split) if len(splits) > 1 else splits.popitem()[1]
    return dataset.noting(notes)


def _batches_in(folder: Path) -> list[Path]:
    for place in (folder, folder / _FOLDER):
        if batches := [file for file in place.glob("*.bin") if is_batch(file.name)]:
            return batches
    return []


def _records(name: str, content: bytes, classes: int) -> np.ndarray:
    if not content or len(content) % _RECORD_BYTES:
        raise DataError(f"{name} is not a whole number of CIFAR-10's {_RECORD_BYTES}-byte records")
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    if (largest := records[:, 0].max()) >= classes:
        raise DataError(f"{name} has the label {largest}, but there are only {classes} classes")
    return records
