"""Checking the files that a command will write, before it does any work."""

import os
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from pathlib import Path

from patchpool.errors import OptionError
from patchpool.files import check_extension, check_writable, is_same_file, is_within


def check_outputs(
    outputs: Iterable[str | None], inputs: Iterable[str | None], *, pictures: bool = False
) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other."""
    from patchpool.images.formats import has_image_suffix  # Its package needs NumPy.

    written, read = [path for path in outputs if path is not None], list(filter(None, inputs))
    for first, second in combinations(written, 2):
        if is_same_file(first, second):
            raise OptionError(f"{first} is given for two outputs. Choose another name for one")
    for output in written:
        refuse_input(output, read)
        # A folder or a table may lead to any image, so none is replaced by another kind of file.
        if not pictures and (has_image_suffix(output) or _holds_images(output)):
            raise OptionError(f"{output} is an image's name, and this output is not an image")
        check_writable(output)


def check_formats(**outputs: str | None) -> None:
    """Refuse an output of some kind, such as a `model`, whose extension promises another format."""
    for kind, path in outputs.items():
        if path is not None:
            check_extension(path, kind)


def refuse_input(output: str, inputs: Iterable[str]) -> None:
    """Refuse an output that is one of the inputs, however either is spelt or linked."""
    if any(is_same_file(output, each) for each in inputs):
        raise OptionError(f"{output} is also an input. Choose another name for the output")


def _holds_images(output: str) -> bool:
    if not (path := Path(os.path.realpath(output))).is_file():
        return False
    from patchpool.datasets.cifar import is_batch
    from patchpool.images.entries import FileEntry
    from patchpool.images.formats import holds_image

    return is_batch(path.name) or holds_image(FileEntry.at(output))


def check_folder(folder: str, places: Collection[Path], inputs: Sequence[str | None]) -> None:
    """Refuse to fill `places`, in an output folder, that a second run would read.

    Listing passes over an output folder that it comes upon, but not one that it starts in.
    """
    for given in filter(None, inputs):
        is_inside = Path(given).is_dir() and is_within(given, folder)
        if is_inside and any(is_within(place, given) for place in places):
            raise OptionError(
                f"The output folder {folder} would put files among the input {given}. Choose "
                f"another, such as {Path(given) / 'answers'}"
            )
