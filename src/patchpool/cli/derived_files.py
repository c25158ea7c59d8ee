"""A picture for each image, in a folder that mirrors the images' own."""

import os
from collections.abc import Sequence
from itertools import chain, count, takewhile
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from patchpool.cli.outputs import check_folder
from patchpool.errors import OptionError
from patchpool.files import SOFTWARE, replacing
from patchpool.images.formats import has_image_suffix
from patchpool.tasks.task import Predictions, Task
from patchpool.threads import run_in_threads


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return f"Software\0{SOFTWARE['Software']}".encode() in file.read(4096)


def _below_common_folder(paths: list[Path]) -> list[Path]:
    # By their parts, since `commonpath` fails across Windows' drives.
    levels = zip(*{path.parent.parts for path in paths}, strict=False)
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Path(*path.parts[max(depth, 1) :]) for path in paths]


def derived_paths(names: Sequence[str], folder: str, given: Sequence[str | None]) -> list[Path]:
    """Name a PNG for each image. Only pictures that patchpool wrote are ever replaced."""
    sources = [Path(os.path.abspath(name)) for name in names]  # noqa: PTH100 - it drops any `..`
    taken, paths = set[str](), []
    for source in _below_common_folder(sources):
        place = Path(folder) / source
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
    check_folder(folder, parents := {path.parent for path in paths}, given)
    for parent in parents:
        parent.mkdir(parents=True, exist_ok=True)
    return paths


def write_masks(paths: Sequence[Path], task: Task, found: Predictions, threads: int) -> None:
    """Write each usable image's mask, as the task draws it."""
    info = PngInfo()
    info.add_text("Software", SOFTWARE["Software"])

    def write(at: int) -> None:
        picture = task.mask_picture(found, at)
        with replacing(paths[at]) as draft:
            picture.save(draft, "PNG", pnginfo=info, compress_level=1)

    run_in_threads(write, [at for at in range(len(paths)) if at not in found.failures], threads)
