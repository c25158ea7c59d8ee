"""FITS images. Pillow would ignore their signs, their scaling and all planes but one."""

import math

import numpy as np

from patchpool.errors import DataError
from patchpool.images.limits import check_dimensions
from patchpool.images.picture import Picture, upright_picture

_CARD, _BLOCK = 80, 2880
_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def _header(content: bytes, start: int) -> tuple[dict[str, str], int]:
    """Give the keywords of the unit at `start`, and where its data begins."""
    values: dict[str, str] = {}
    for at in range(start, len(content), _CARD):
        card = content[at : at + _CARD].decode("latin-1")
        if card.rstrip() == "END":
            return values, (at // _BLOCK + 1) * _BLOCK
        if card[8:9] == "=":
            values[card[:8].rstrip()] = card[9:].partition("/")[0].strip(" '")
    raise DataError("it is truncated or holds no image")


def decode_fits(content: bytes) -> Picture:
    """Give the first image's physical values, with the planes of a cube as bands."""
    header, start = _header(content, 0)
    while not int(header["NAXIS"]):
        header, start = _header(content, start)
    if header.get("XTENSION", "IMAGE") != "IMAGE" or int(header["NAXIS"]) < 2:
        raise DataError("it holds a FITS table, spectrum or compressed image, and no plain image")
    width, height, *more = (int(header[f"NAXIS{n + 1}"]) for n in range(int(header["NAXIS"])))
    dtype, bands = np.dtype(_TYPES[int(header["BITPIX"])]), math.prod(more)
    check_dimensions(height, width, bands, max(dtype.itemsize, 4))
    if len(content) < start + height * width * bands * dtype.itemsize:
        raise DataError("it is truncated")
    planes = np.frombuffer(content, dtype, height * width * bands, start)
    pixels = stored = np.moveaxis(planes.reshape(bands, height, width), 0, 2)[::-1]  # Rows go up.
    scale, zero = (
        float(header.get(key, usual).replace("D", "E"))
        for key, usual in (("BSCALE", "1"), ("BZERO", "0"))
    )
    if (scale, zero) != (1, 0):
        is_unsigned = (dtype.itemsize, scale, zero) == (2, 1, 2**15)
        pixels = (stored * scale + zero).astype(np.uint16 if is_unsigned else np.float32)
    blank = int(header["BLANK"]) if "BLANK" in header else math.nan
    hidden = (np.isnan(stored) | (stored == blank)).any(axis=2)
    return upright_picture(pixels)._replace(hidden=hidden if hidden.any() else None)
