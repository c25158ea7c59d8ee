"""A picture for each image, in a folder that mirrors the images' own."""

import os
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from patchpool.errors import OptionError
from patchpool.files import SOFTWARE, replacing
from patchpool.images.formats import has_image_suffix


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return f"Software\0{SOFTWARE['Software']}".encode() in file.read(4096)


def derived_paths(names: Sequence[str], folder: str) -> list[Path]:
    """Name a PNG for each image. Only pictures that patchpool wrote are ever replaced."""
    sources = [Path(os.path.abspath(name)) for name in names]  # noqa: PTH100 - it drops any `..`
    root, taken, paths = os.path.commonpath([each.parent for each in sources]), set[str](), []
    for source in sources:
        place = Path(folder) / source.relative_to(root)
        stem = place.stem if has_image_suffix(place.name) else place.name
        stems = chain((stem, place.name), (f"{place.name} ({number})" for number in count(2)))
        choices = (place.with_name(f"{each}.png") for each in stems)
        paths.append(next(path for path in choices if str(path).casefold() not in taken))
        taken.add(str(paths[-1]).casefold())
    inputs = {each.resolve() for each in sources} if Path(folder).exists() else set()
    for path in paths if inputs else ():
        if path.exists() and (path.resolve() in inputs or not _is_ours(path)):
            raise OptionError(
                f"{path} is one of your own images, and would be replaced. Choose another folder"
            )
    for parent in {path.parent for path in paths}:
        parent.mkdir(parents=True, exist_ok=True)
    return paths


def write_mask(path: Path, mask: np.ndarray) -> None:
    """Write white for a flaw, and black elsewhere."""
    info = PngInfo()
    info.add_text("Software", SOFTWARE["Software"])
    with replacing(path) as draft:
        Image.fromarray(mask * np.uint8(255)).save(draft, "PNG", pnginfo=info, compress_level=1)
