"""A plugin by which pydicom decodes JPEG Lossless, JPEG-LS and 12-bit JPEG through imagecodecs."""

from typing import Any

import imagecodecs
from pydicom import uid

from patchpool.errors import DataError

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes a transfer syntax."""
    return syntax in _JPEG or syntax in uid.JPEGLSTransferSyntaxes


def decode_frame(stream: bytes, runner: Any) -> bytes:
    """Give one frame's stored values. pydicom sees to their colours."""
    if _END_OF_IMAGE not in stream:  # libjpeg would make up the rest.
        raise DataError("it is truncated")
    if runner.transfer_syntax not in _JPEG:
        pixels = imagecodecs.jpegls_decode(stream)
    else:
        # Naming one colour space twice keeps libjpeg from guessing at a conversion.
        space = "RGB" if runner.samples_per_pixel == 3 else "GRAYSCALE"
        pixels = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    if runner.samples_per_pixel == 3:
        runner.set_option("planar_configuration", int(pixels.shape[2] != 3))
    # A stream may state more bits than are stored, and pydicom would then miss the sign.
    kind, spare = "ui"[runner.pixel_representation], runner.bits_allocated - runner.bits_stored
    return (pixels.astype(f"<{kind}{runner.bits_allocated // 8}") << spare >> spare).tobytes()
