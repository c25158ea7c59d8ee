"""From a file's bytes to a Picture, by whichever library gets that format right."""

import io
import logging
import math
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from patchpool.errors import DataError, import_extra
from patchpool.images.formats import (
    JPEG_2000_SIGNATURES,
    JPEG_SIGNATURE,
    TIFF_SIGNATURES,
    check_dimensions,
    is_dicom,
    is_heif,
    pillow_formats,
)
from patchpool.images.picture import ORIENTATION_TAG, Draft, Picture, upright_picture

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNM_SIGNATURES = (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6")
_PILLOW_PLUGINS = {
    (JPEG_SIGNATURE,): "Jpeg",
    (b"BM",): "Bmp",
    (b"GIF87a", b"GIF89a"): "Gif",
    (b"RIFF",): "WebP",
}
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PILLOW_PIXELS = 89_000_000  # Above this, Pillow warns by default.
_lifting = threading.Lock()
_FITS_CARD, _FITS_BLOCK = 80, 2880
_FITS_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_GREY_MODES = ("1", "L", "LA", "La")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

# These libraries log remarks that name no file, such as one for every interlaced PNG. They are
# dropped only during our own calls, so the host program still gets those from its own.
_decoding = ContextVar("patchpool_decoding", default=False)
for _library in ("imagecodecs", "tifffile", "rasterio._env", "pydicom.pixels.decoders.base"):
    logging.getLogger(_library).addFilter(lambda record: not _decoding.get())


@contextmanager
def quiet_decoders() -> Iterator[None]:
    """Drop what the decoding libraries log from this thread, within the block."""
    token = _decoding.set(True)
    try:
        yield
    finally:
        _decoding.reset(token)


def decode(content: bytes, draft: Draft | None = None) -> Picture:
    """Decode an image file, whose format is told from its content and never from its name."""
    with quiet_decoders():
        if is_dicom(content):  # First, because it may begin as a TIFF does.
            from patchpool.images.dicom import decode_dicom

            return decode_dicom(content)
        if content.startswith(_PNG_SIGNATURE):
            return _decode_png(content)
        if content.startswith(TIFF_SIGNATURES):
            from patchpool.images.tiff import decode_tiff

            return decode_tiff(content)
        for signatures, plugin in _PILLOW_PLUGINS.items():
            if content.startswith(signatures):
                return _frame(_open_with(plugin, content), draft=draft)
        if content.startswith(_PNM_SIGNATURES):
            return _decode_pnm(content)
        if content.startswith(JPEG_2000_SIGNATURES):
            return _decode_jpeg_2000(content)
        if is_heif(content):
            return _decode_heif(content)
        if content.startswith(b"SIMPLE  ="):
            return _decode_fits(content)
        try:
            return _frame(Image.open(io.BytesIO(content), formats=pillow_formats()))
        except UnidentifiedImageError:
            cause = "it is not an image in a supported format" if content else "the file is empty"
            raise DataError(cause) from None


def palette_image(content: bytes) -> Image.Image | None:
    """Open a file whose pixels are places in a palette. Any other gives None."""
    if content.startswith(_PNG_SIGNATURE):
        return _open_with("Png", content) if content[25:26] == b"\3" else None
    for signatures, plugin in {**_PILLOW_PLUGINS, TIFF_SIGNATURES: "Tiff"}.items():
        if plugin in ("Bmp", "Gif", "Tiff") and content.startswith(signatures):
            with suppress(SyntaxError, OSError, ValueError):  # Such as a TIFF of many bands
                return image if (image := _open_with(plugin, content)).mode == "P" else None
    return None


def palette_places(image: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Give a palette image's upright indices (H, W), and the colours (256, 4) that they show."""
    check_dimensions(image.height, image.width)
    places = upright_picture(np.asarray(image), _orientation(image)).pixels[..., 0]
    swatches = image.crop((0, 0, 256, 1))  # It keeps the palette, and any transparency.
    swatches.frombytes(bytes(range(256)))
    return places, np.asarray(swatches.convert("RGBA"))[0]


def tiff_page(content: bytes, page: int) -> Picture:
    """Decode one page by Pillow, without counting the pages: that would fail on a mask's."""
    (image := _open_with("Tiff", content)).seek(page)
    return from_pillow(image)


def _frame(image: Image.Image, draft: Draft | None = None) -> Picture:
    # Photoshop's frames are the layers of the picture that it has already put together.
    frames = 1 if image.format == "PSD" else getattr(image, "n_frames", 1)
    return from_pillow(image, draft)._replace(pages_left=frames - 1)


def from_pillow(image: Image.Image, draft: Draft | None = None) -> Picture:
    """Take the pixels of a Pillow image. Only a `draft` alters the image itself."""
    check_dimensions(image.height, image.width)
    drafted_from = (image.height, image.width)
    drafted = draft and image.draft("L" if draft.grey else None, (draft.side, draft.side))
    image.load()  # Before reading the orientation: Pillow turns a TIFF itself, as it loads.
    orientation = _orientation(image)
    has_alpha = image.mode not in _DEEP_MODES and image.has_transparency_data
    if image.mode not in _DEEP_MODES:
        mode = ("L" if _shows_grey(image) else "RGB") + ("A" if has_alpha else "")
        image = image if image.mode == mode else image.convert(mode)
    pixels = np.asarray(image)
    size = drafted_from if drafted else None
    return upright_picture(pixels, orientation, size=size, has_alpha=has_alpha)


def _orientation(image: Image.Image) -> int:
    try:
        return image.getexif().get(ORIENTATION_TAG, 1)
    except (SyntaxError, ValueError, struct.error):  # Viewers pass over damaged EXIF too.
        return 1


def _shows_grey(image: Image.Image) -> bool:
    if image.mode == "P":
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return image.mode in _GREY_MODES


def _open_with(plugin: str, content: bytes) -> Image.Image:
    # Image.open would refuse a 200-megapixel photo, by a limit that is global to the process.
    module = import_module(f"PIL.{plugin}ImagePlugin")
    opened = partial(getattr(module, f"{plugin}ImageFile"), io.BytesIO(content))
    if plugin != "Jpeg" or math.prod(sides := _jpeg_sides(content)) <= _PILLOW_PIXELS:
        return opened()
    check_dimensions(*sides)
    with _lifting:  # Since Pillow 13.1, its reader of JPEG headers applies that limit too.
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return opened()
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _jpeg_sides(content: bytes) -> tuple[int, int]:
    """Read the height and width from the frame's header, or give zeros."""
    at = 2
    while at + 9 <= len(content) and content[at] == 0xFF:
        marker, length, _, height, width = struct.unpack_from(">BHBHH", content, at + 1)
        if marker in _JPEG_FRAMES:
            return height, width
        at += 1 if marker == 0xFF else 2 + length
    return 0, 0


def _decode_png(content: bytes) -> Picture:
    # Pillow would cut 16-bit colour to 8 bits, and misread colour keys.
    import imagecodecs

    width, height = struct.unpack_from(">II", content, 16)
    check_dimensions(height, width)
    pixels = imagecodecs.png_decode(content)
    orientation = 1
    if b"eXIf" in content or b"Raw profile type exif" in content or b":Orientation" in content:
        orientation = _orientation(_open_with("Png", content))
    picture = upright_picture(pixels, orientation, has_alpha=pixels.shape[2:] in ((2,), (4,)))
    if b"acTL" in content[:4096]:
        return picture._replace(pages_left=getattr(_open_with("Png", content), "n_frames", 1) - 1)
    return picture


def _decode_pnm(content: bytes) -> Picture:
    # Pillow would cut 16-bit colour to 8 bits. As grey of thrice the width, it keeps them.
    image: Any = _open_with("Ppm", content)
    _, _, start, arguments = image.tile[0]
    if image.mode == "RGB" and isinstance(arguments, tuple) and (white := arguments[-1]) > 255:
        header = f"P{content[1] - ord('1')} {3 * image.width} {image.height} {white}\n"
        grey = _decode_pnm(header.encode() + content[start:]).pixels
        return upright_picture(grey.reshape(image.height, image.width, 3))
    pixels = from_pillow(image).pixels
    return upright_picture(pixels.astype(np.uint16) if image.mode == "I" else pixels)


def _decode_jpeg_2000(content: bytes) -> Picture:
    # Pillow reads neither deep colour nor more than four bands.
    import imagecodecs

    header = content.index(JPEG_2000_SIGNATURES[1])
    right, bottom, left, top, *_, bands = struct.unpack_from(">8IH", content, header + 8)
    check_dimensions(bottom - top, right - left, bands, 4)
    pixels = imagecodecs.jpeg2k_decode(content, planar=False)
    has_alpha = pixels.shape[2:] in ((2,), (4,))
    return upright_picture(pixels, has_alpha=has_alpha)._replace(alpha_in_doubt=has_alpha)


def _decode_heif(content: bytes) -> Picture:
    photo = import_extra("pillow_heif", "heic", "reading HEIC").open_heif(io.BytesIO(content))
    check_dimensions(photo.size[1], photo.size[0])
    return from_pillow(photo.to_pillow())._replace(pages_left=len(photo) - 1)


def _fits_header(content: bytes, start: int) -> tuple[dict[str, str], int]:
    """Give the keywords of the unit at `start`, and where its data begins."""
    values: dict[str, str] = {}
    for at in range(start, len(content), _FITS_CARD):
        card = content[at : at + _FITS_CARD].decode("latin-1")
        if card.rstrip() == "END":
            return values, (at // _FITS_BLOCK + 1) * _FITS_BLOCK
        if card[8:9] == "=":
            values[card[:8].rstrip()] = card[9:].partition("/")[0].strip(" '")
    raise DataError("it is truncated or holds no image")


def _decode_fits(content: bytes) -> Picture:
    """Give the first image's physical values, with the planes of a cube as bands.

    Pillow would ignore their signs, their scaling and all planes but one.
    """
    header, start = _fits_header(content, 0)
    while not int(header["NAXIS"]):
        header, start = _fits_header(content, start)
    if header.get("XTENSION", "IMAGE") != "IMAGE" or int(header["NAXIS"]) < 2:
        raise DataError("it holds a FITS table, spectrum or compressed image, and no plain image")
    width, height, *more = (int(header[f"NAXIS{n + 1}"]) for n in range(int(header["NAXIS"])))
    dtype, bands = np.dtype(_FITS_TYPES[int(header["BITPIX"])]), math.prod(more)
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
