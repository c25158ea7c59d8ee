"""Recognising what labelling tools export for object detectors, which holds no image's class."""

import re
from contextlib import suppress

from patchpool.datasets.listing import Listed
from patchpool.errors import DataError

# Each format's extensions, and patterns that its files all match.
_FORMATS = (
    ("COCO", (".json",), (rb'"categories"\s*:', rb'"images"\s*:', rb'"annotations"\s*:')),
    ("LabelMe", (".json",), (rb'"imagePath"\s*:', rb'"shapes"\s*:')),
    ("Label Studio", (".json",), (rb'"original_width"\s*:', rb'(?s)\A(?!.*"choices?")')),
    (
        "FiftyOne",
        (".json",),
        (rb'"bounding_box"\s*:', rb'(?s)\A(?=.*"classes"|.*"_cls")(?!.*"Classification")'),
    ),
    ("Pascal VOC", (".xml",), (rb"<annotation[\s>]", rb"<filename>|<object>")),
    ("CVAT", (".xml",), (rb"<annotations>", rb"<(?:box|polygon|polyline|mask|ellipse) ")),
    ("YOLO", (".txt",), (rb"\A\W*\d+(?:[ \t]+[01]?\.?\d+(?:e-\d+)?){4}", rb"\s0?\.\d")),
    ("YOLO", (".yaml", ".yml"), (rb"(?m)^names:", rb"(?m)^(?:train|nc):")),
)
_OUTLINES = ("COCO", "LabelMe")
_SAMPLED = 20


def refuse_export(name: str, content: bytes) -> None:
    """Say so if a file holds annotations in such a format."""
    for tool, suffixes, patterns in _FORMATS:
        if name.lower().endswith(suffixes) and all(re.search(each, content) for each in patterns):
            raise DataError(
                f"it is a {tool} export ({name}), which marks objects within images, and a model "
                "needs a class for each whole image. Export a classification, or sort the images "
                "into class folders"
                + ". To learn its outlines, pass `segment` and `polygons`"
                * (tool in _OUTLINES)
            )


def refuse_exports(files: list[Listed]) -> None:
    """The same for a sample of each type of file."""
    for suffixes in dict.fromkeys(suffixes for _, suffixes, _ in _FORMATS):
        own = [file for file in files if file.parts[-1].lower().endswith(suffixes)]
        for file in own[:: len(own) // _SAMPLED + 1]:
            with suppress(OSError):  # Such as a broken link, which need not be read
                refuse_export(file.path, file.entry.content())
