"""Which files are accepted as images or tables: by their names, first bytes and sizes."""

import io
from functools import cache
from typing import TYPE_CHECKING

from PIL import Image

from patchpool.errors import DataError

if TYPE_CHECKING:
    from patchpool.images.entries import Stored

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

JPEG_SIGNATURE = b"\xff\xd8\xff"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG_2000_SIGNATURES = (b"\0\0\0\x0cjP  ", b"\xffO\xffQ")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEAD, _LONG_HEAD = 2**12, 2**20
_DICOM_ROWS = (b"\x28\0\x10\0", b"\0\x28\0\x10US")  # The tag, in each byte order
_DICOM_DEFLATED = b"1.2.840.10008.1.2.1.99"
_DICOMDIR = b"1.2.840.10008.1.3.10"

# The largest inputs accepted. Each is checked from a header, before memory is spent.
MAX_PIXELS = 260_000_000
MAX_BANDS = 1024
MAX_DECODED_BYTES = 2 * 2**30
MAX_FILE_BYTES = 2**30
MAX_ARRAY_BYTES = 8 * 2**30
MAX_UNPACKED_BYTES = 64 * 2**30  # Of a compressed tar archive.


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


def is_dicom(content: bytes) -> bool:
    """Whether a file has DICOM's mark."""
    return content[128:132] == b"DICM"


def is_heif(content: bytes) -> bool:
    """Whether a file has the mark of HEIF, but not of AVIF, which Pillow reads."""
    return content[4:8] == b"ftyp" and content[8:12] in _HEIF_BRANDS and b"avif" not in content[:40]


def holds_image(entry: "Stored") -> bool:
    """Whether decoding would find an image in a file. One that cannot be opened holds none."""
    try:
        head = entry.head(_HEAD)
        if is_dicom(head):
            return _has_dicom_pixels(entry, head)
        if head.startswith((JPEG_SIGNATURE, *TIFF_SIGNATURES, *JPEG_2000_SIGNATURES)):
            return True
        # Other formats' marks are as short as "BM", so Pillow must accept the whole header.
        likely = [name for name in pillow_formats() if (fits := Image.OPEN[name][1]) and fits(head)]
        return is_heif(head) or bool(
            likely and Image.open(io.BytesIO(entry.head(_LONG_HEAD)), formats=likely)
        )
    except Exception:  # As in `naming`, damage raises errors of every type.
        return False


def _has_dicom_pixels(entry: "Stored", head: bytes) -> bool:
    """Scanners export an index, reports and plans among their images."""
    if _DICOMDIR in head:
        return False
    if any(mark in head for mark in (*_DICOM_ROWS, _DICOM_DEFLATED)):
        return True
    return any(mark in entry.head(_LONG_HEAD) for mark in _DICOM_ROWS)


def check_bytes(size: int, limit: int) -> None:
    """Refuse content that unpacks to more than `limit` bytes."""
    if size > limit:
        raise DataError(f"it holds {size:,} bytes, over the limit of {limit // 2**30} GiB")


def check_dimensions(height: int, width: int, bands: int = 1, itemsize: int = 1) -> None:
    """Refuse an image that is empty, or too large to decode."""
    if not height * width * bands:
        raise DataError("it has no pixels")
    if height * width > MAX_PIXELS:
        raise DataError(
            f"it is {width}×{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if bands > MAX_BANDS:
        raise DataError(f"it has {bands} bands, over the limit of {MAX_BANDS}")
    check_bytes(height * width * bands * itemsize, MAX_DECODED_BYTES)
