"""Telling from its first bytes whether a file under an unusual name is an image."""

import io

from PIL import Image

from patchpool.images.decoding import (
    JPEG_2000_SIGNATURES,
    JPEG_SIGNATURE,
    TIFF_SIGNATURES,
    is_dicom,
    is_heif,
)
from patchpool.images.entries import Stored
from patchpool.images.formats import pillow_formats

_HEAD, _LONG_HEAD = 2**12, 2**20
_DICOM_ROWS = (b"\x28\0\x10\0", b"\0\x28\0\x10US")  # The tag, in each byte order
_DICOM_DEFLATED = b"1.2.840.10008.1.2.1.99"
_DICOMDIR = b"1.2.840.10008.1.3.10"


def holds_image(entry: Stored) -> bool:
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


def _has_dicom_pixels(entry: Stored, head: bytes) -> bool:
    """Scanners export an index, reports and plans among their images."""
    if _DICOMDIR in head:
        return False
    if any(mark in head for mark in (*_DICOM_ROWS, _DICOM_DEFLATED)):
        return True
    return any(mark in entry.head(_LONG_HEAD) for mark in _DICOM_ROWS)
