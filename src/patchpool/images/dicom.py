"""DICOM files, through pydicom.

With `is_available` and `decode_frame`, this module is also the plugin by which pydicom decodes JPEG
Lossless, JPEG-LS and 12-bit JPEG through imagecodecs.
"""

import io
from functools import cache
from typing import Any

import imagecodecs
import numpy as np

from patchpool.errors import DataError, import_extra
from patchpool.images.formats import check_dimensions
from patchpool.images.picture import Picture, upright_picture

pydicom = import_extra("pydicom", "pydicom", "reading DICOM")
uid = pydicom.uid

_END_OF_JPEG = b"\xff\xd9"


def decode_dicom(content: bytes) -> Picture:
    """Give values in the modality's units, with more meaning brighter. Grey frames are bands."""
    file = pydicom.dcmread(io.BytesIO(content))
    if "Rows" not in file:
        raise DataError("it is a DICOM file with no image")
    frames, meaning = int(file.get("NumberOfFrames") or 1), file.PhotometricInterpretation
    is_grey = meaning.startswith("MONOCHROME")
    check_dimensions(file.Rows, file.Columns, frames if is_grey else 3, -(-file.BitsAllocated // 8))
    if not is_grey:
        pixels = _stored_values(file, index=0)
        if meaning == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, file)
        return upright_picture(pixels)._replace(pages_left=frames - 1)
    stored = _stored_values(file).reshape(frames, file.Rows, file.Columns)
    planes = [_in_units(plane, file, frame) for frame, plane in enumerate(stored)]
    return upright_picture(np.dstack(planes))


@cache
def _decoder(syntax: Any) -> Any:
    from pydicom.pixels.decoders.base import Decoder, get_decoder

    if not is_available(syntax):
        return get_decoder(syntax)
    decoder = Decoder(syntax)  # Our own, so that the host program's pydicom is left as it is.
    decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    return decoder


def _stored_values(file: Any, index: int | None = None) -> np.ndarray:
    decoder = _decoder(file.file_meta.TransferSyntaxUID)
    return decoder.as_array(file, index=index, **pydicom.pixels.as_pixel_options(file))[0]


def _transformation(file: Any, frame: int) -> Any:
    """Find a frame's rescale, which an enhanced image keeps in its functional groups."""
    own = file.get("PerFrameFunctionalGroupsSequence") or []
    for group in (*own[frame : frame + 1], *(file.get("SharedFunctionalGroupsSequence") or [])):
        if found := group.get("PixelValueTransformationSequence"):
            return found[0]
    return file


def _in_units(stored: np.ndarray, file: Any, frame: int) -> np.ndarray:
    """Apply the modality LUT, and then turn MONOCHROME1 over within the range of its output."""
    is_inverted = file.PhotometricInterpretation == "MONOCHROME1"
    if tables := file.get("ModalityLUTSequence"):
        values = pydicom.pixels.apply_modality_lut(stored, file).astype(np.float32)
        return 2 ** tables[0].LUTDescriptor[2] - 1 - values if is_inverted else values
    if is_inverted:  # A rescale is linear, so here the order makes no difference.
        stored = (2**file.BitsStored - 1 if stored.dtype.kind == "u" else -1) - stored
    rescale = _transformation(file, frame)
    slope = float(rescale.get("RescaleSlope") or 1)
    intercept = float(rescale.get("RescaleIntercept") or 0)
    return stored if (slope, intercept) == (1, 0) else (stored * slope + intercept).astype("f4")


def is_available(syntax: str) -> bool:
    """Whether this plugin decodes a transfer syntax."""
    jpeg = uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1
    return syntax in jpeg or syntax in uid.JPEGLSTransferSyntaxes


def decode_frame(stream: bytes, runner: Any) -> bytes:
    """Give one frame's stored values. pydicom sees to their colours."""
    if _END_OF_JPEG not in stream:  # libjpeg would make up the rest.
        raise DataError("it is truncated")
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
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
