"""DICOM files, through pydicom."""

import io

import numpy as np

from patchpool.errors import DataError, import_extra
from patchpool.images.limits import check_dimensions
from patchpool.images.picture import Picture, upright_picture


def decode_dicom(content: bytes) -> Picture:
    """Give values in the modality's units, with more meaning brighter. Grey frames are bands."""
    pydicom = import_extra("pydicom", "pydicom", "reading DICOM")
    file = pydicom.dcmread(io.BytesIO(content))
    if "Rows" not in file:
        raise DataError("it is a DICOM file with no image")
    frames, meaning = int(file.get("NumberOfFrames") or 1), file.PhotometricInterpretation
    is_grey = meaning.startswith("MONOCHROME")
    check_dimensions(file.Rows, file.Columns, frames if is_grey else 3, -(-file.BitsAllocated // 8))
    if not is_grey:
        pixels = pydicom.pixels.pixel_array(file, index=0)
        if meaning == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, file)
        return upright_picture(pixels)._replace(pages_left=frames - 1)
    stored = pydicom.pixels.pixel_array(file).reshape(frames, file.Rows, file.Columns)
    if meaning == "MONOCHROME1":
        stored = (2**file.BitsStored - 1 if stored.dtype.kind == "u" else -1) - stored
    rescaled = float(file.get("RescaleSlope") or 1) != 1 or float(file.get("RescaleIntercept") or 0)
    if rescaled or "ModalityLUTSequence" in file:
        stored = pydicom.pixels.apply_modality_lut(stored, file).astype(np.float32)
    return upright_picture(np.moveaxis(stored, 0, 2))
