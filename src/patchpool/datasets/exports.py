"""Recognising what labelling tools export for object detectors, which holds no image's class."""

import re

from patchpool.datasets.listing import Listed
from patchpool.errors import DataError

# Each format's extensions, and patterns that its files all match.
_FORMATS = (
    ("COCO", (".json",), (rb'"images"\s*:', rb'"annotations"\s*:', rb'"categories"\s*:')),
    ("LabelMe", (".json",), (rb'"shapes"\s*:', rb'"imagePath"\s*:')),
    ("Pascal VOC", (".xml",), (rb"<annotation[\s>]", rb"<filename>|<object>")),
    ("CVAT", (".xml",), (rb"<annotations>", rb"<image ")),
    ("YOLO", (".txt",), (rb"\A\W*\d+(?:[ \t]+[01](?:\.\d+)?(?:e-\d+)?){4}", rb"0\.\d")),
    ("YOLO", (".yaml", ".yml"), (rb"(?m)^names:", rb"(?m)^(?:train|nc):")),
)
_SAMPLED = 20
REGIONS = (
    "which marks objects within images, and a model needs a class for each whole image. Export "
    "a classification, or sort the images into class folders"
)


def refuse_export(files: list[Listed]) -> None:
    """Say so if some of these files are annotations in such a format."""
    for name, suffixes, patterns in _FORMATS:
        own = [file for file in files if file.parts[-1].lower().endswith(suffixes)]
        for file in own[:: len(own) // _SAMPLED + 1]:
            content = file.entry.content()
            if all(re.search(pattern, content) for pattern in patterns):
                raise DataError(f"it is a {name} export ({file.path}), {REGIONS}")
