"""Checking the files that a command will write, before it does any work."""

from collections.abc import Iterable
from itertools import combinations

from patchpool.errors import OptionError
from patchpool.files import check_writable, is_same_file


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
        if any(is_same_file(output, each) for each in read):
            raise OptionError(f"{output} is also an input. Choose another name for the output")
        if has_image_suffix(output) and not pictures:  # It may be one of a folder's images.
            raise OptionError(f"{output} is an image's name, and this output is not an image")
        check_writable(output)
