"""A folder's images, and where each one's mask is or will be."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patchpool import progress
from patchpool.datasets import read_dataset
from patchpool.datasets.dataset import ReadOptions
from patchpool.datasets.layout import find_splits
from patchpool.datasets.listing import Listed, list_images
from patchpool.datasets.masks import separate_masks
from patchpool.datasets.names import IMAGE_WORDS, stem
from patchpool.errors import DataError
from patchpool.images.entries import Entry, FileEntry
from patchpool.messages import counted, naming
from patchpool.painting.large import Glimpse
from patchpool.painting.mask_files import is_painted

_MASKS, _SUFFIXES = "masks", (".png", ".tif")


@dataclass(frozen=True)
class Canvas:
    """An image, with its `path` below the folder.

    Its strokes go in the file `base`, with a suffix. It `had` any mask of another name or format.
    """

    path: str
    image: Entry
    base: Path
    had: Entry | None = None

    def file(self, suffix: str) -> Path:
        """Where its strokes go, in one format."""
        return self.base.with_name(self.base.name + suffix)

    def mask(self) -> Entry | None:
        """The mask that is on disk now."""
        for path in map(self.file, _SUFFIXES):
            if path.exists():
                return FileEntry.at(str(path))
        is_gone = isinstance(self.had, FileEntry) and not Path(self.had.path).exists()
        return None if is_gone else self.had


def list_canvases(folder: str, exclude: Sequence[str] = ()) -> list[Canvas]:
    """List the images that `train --segment` would learn from if they had masks."""
    with naming(folder):
        if not os.path.isdir(folder):  # noqa: PTH112 - a Path takes "" for the working folder
            raise DataError("it is not a folder. Strokes are saved beside the images, so give one")
        files = list_images(folder, ReadOptions(exclude=exclude)).images
        sampled = [
            file._replace(entry=Glimpse(file.entry.name, file.entry))  # type: ignore[arg-type]
            for file in files
            if _MASKS not in file.parts[:-1]
        ]
        names = {file.entry.name for file in separate_masks(sampled)[0]}
        if not (images := [file for file in files if file.entry.name in names]):
            raise DataError("it holds only masks. Give the folder that holds the images too")
        splits = find_splits(images, by_pattern=True).splits
        if not (
            training := {file.entry.name for file in splits.get("train") or splits.get("", [])}
        ):
            raise DataError("it has no train split. To paint on another, give that one's folder")
    if left := len(images) - len(training):
        progress.note(f"Left out {counted(left, 'image')} outside the train split.")
    canvases = _placed(Path(folder), [file for file in images if file.entry.name in training])
    known = {Path(mask.name) for each in canvases if (mask := each.mask())}
    others = [f for f in files if f.entry.name not in names and Path(f.entry.name) not in known]
    tops = {each.path.partition("/")[0] for each in canvases}
    if not [file for file in others if "" in splits or file.parts[0] in {*tops, _MASKS}]:
        return canvases
    try:
        data = read_dataset(folder, split="train", segment=True, exclude=exclude)
    except DataError:
        if all(is_painted(Path(file.entry.name)) for file in others):  # Their images have gone.
            return canvases
        raise
    had, taken = (
        dict(zip(data.images.names, data.labels, strict=True)),
        {str(Path(name)).casefold() for name in names},
    )
    return [_with_mask(each, had.get(each.image.name), taken) for each in canvases]


def _placed(folder: Path, images: list[Listed]) -> list[Canvas]:
    """Put `masks/` in the place of `images/`, or else above the images' own folders."""

    def base(file: Listed, whole_name: bool = False) -> Path:
        *folders, name = Path(file.entry.name).relative_to(folder).parts
        homes = [at for at, each in enumerate(folders) if each.lower() in IMAGE_WORDS]
        folders[slice(homes[-1], homes[-1] + 1) if homes else slice(0, 0)] = [_MASKS]
        return folder.joinpath(*folders, name if whole_name else stem(name))

    # Of `7.jpg` and `7.tif`, each mask has its image's whole name.
    uses = Counter(str(base(file)).casefold() for file in images)
    bases = [base(file, uses[str(base(file)).casefold()] > 1) for file in images]
    for twin, count in Counter(bases).most_common(1):
        if count > 1:
            raise DataError(f"Two images would share the mask {twin}.png. Rename one of them")
    return [Canvas(file.path, file.entry, own) for file, own in zip(images, bases, strict=True)]


def _with_mask(canvas: Canvas, had: Entry | None, images: set[str]) -> Canvas:
    """A corrected mask keeps its place and its name, unless that could be an image's."""
    canvas = replace(canvas, had=had)
    if isinstance(had, FileEntry):
        canvas = replace(canvas, base=Path(had.name).with_name(stem(Path(had.name).name)))
    spelled = {str(canvas.file(suffix)).casefold() for suffix in _SUFFIXES}
    return replace(canvas, base=canvas.file("_mask")) if spelled & images else canvas
