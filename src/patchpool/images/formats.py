"""Which files are taken for images or for tables, by their names."""

from functools import cache

from PIL import Image

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
# Known without loading all of Pillow's plugins.
_COMMON = {"jpg", "jpeg", "png", "tif", "tiff", "bmp", "webp", "gif"}
_COMMON |= {"heic", "heif", "hif", "dcm", "dicom"}  # Extras read these.
_NOT_IMAGES = frozenset(
    ["csv", "tsv", "txt", "json", "jsonl", "xml", "md", "html", "npz", "onnx", "safetensors"]
)
# A camera's raw files begin as TIFFs do, but need developing. Its thumbnails are JPEGs.
_CAMERA_FILES = frozenset(["arw", "cr2", "dng", "nef", "nrw", "pef", "sr2", "srw", "thm"])
# Pillow only identifies these, or for EPS runs Ghostscript, and so a file's own code.
_UNREADABLE = frozenset(["BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"])


@cache
def pillow_formats() -> list[str]:
    """Name the formats that the installed Pillow can decode."""
    Image.init()
    return [name for name in Image.ID if name not in _UNREADABLE]


@cache
def _pillow_suffixes() -> frozenset[str]:
    readable, known = {*pillow_formats(), "MPO"}, Image.registered_extensions()
    return frozenset(suffix[1:] for suffix, name in known.items() if name in readable)


def may_be_image(name: str) -> bool:
    """Whether a name leaves it to the file's content."""
    suffix = name.lower().rpartition(".")[2]
    return suffix not in _NOT_IMAGES and suffix not in _CAMERA_FILES


def has_image_suffix(name: str) -> bool:
    """Whether a name ends as those of some readable format do."""
    _, dot, suffix = name.lower().rpartition(".")
    return bool(dot) and (
        suffix in _COMMON or (suffix not in _NOT_IMAGES and suffix in _pillow_suffixes())
    )
