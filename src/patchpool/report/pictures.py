"""Images, heat maps, atoms and regions as RGB bytes, and their captions made fit to show."""

import base64
import io
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
from PIL import Image

from patchpool.features.bank import Bank
from patchpool.images import Images, PixelFormat, resize_pixels
from patchpool.images.batches import load_all
from patchpool.images.picture import Draft
from patchpool.messages import naming

_LONGEST = 60
_UNSHOWABLE = ("Cc", "Cs", "Zl", "Zp")
_OVERRIDES = ("LRO", "RLO")  # In a name, one would reverse the figures that follow it.
# Orange and blue stay apart under every common colour blindness.
FOR = np.array([240, 86, 12])
AGAINST = np.array([20, 110, 235])
INK = np.array([31, 78, 121])
_STRONGEST_TINT = 0.85
_STRETCH_PERCENTILES = (0.5, 99.5)


def shortened(text: str, longest: int = _LONGEST) -> str:
    """Cut the middle from long text, and spell out control characters and undecodable bytes."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"
    return "".join(spelt_out(each) if _is_unshowable(each) else each for each in text)


def _is_unshowable(character: str) -> bool:
    is_override = unicodedata.bidirectional(character) in _OVERRIDES
    return is_override or unicodedata.category(character) in _UNSHOWABLE


def spelt_out(character: str) -> str:
    """Write a character as a Python escape."""
    return character.encode("unicode_escape").decode()


def image_name(name: str) -> str:
    """An image's folder and file. The rest of its path is nobody else's business."""
    return shortened("/".join(PurePath(name).parts[-2:]))


def fitted(shape: Sequence[int], side: int) -> tuple[int, int]:
    """The height and width of `shape`, scaled so that the longer is `side`."""
    height, width = (max(round(length * side / max(shape[:2])), 1) for length in shape[:2])
    return height, width


def viewable(pixels: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
    """Show loaded pixels. Any bands but three become their mean; deep pixels are stretched."""
    shown = pixel_format.to_working(pixels[None])[0]
    if pixel_format.bands != 3:
        shown = shown.mean(axis=2, keepdims=True).repeat(3, axis=2)
    return _as_bytes(shown) if pixel_format.dtype == "uint8" else stretched(shown)


def stretched(values: np.ndarray) -> np.ndarray:
    """Spread all but the few darkest and brightest values over the range of a byte."""
    low, high = np.percentile(values, _STRETCH_PERCENTILES)
    return _as_bytes((values - low) * (255 / (high - low)) if high > low else values)


def preview(image: Images, pixel_format: PixelFormat, side: int) -> np.ndarray:
    """Show one image for labelling, in its own shape, and no larger than `side` or than it is.

    Deep pixels take the whole set's scale, so that a dim image looks dim. Of many bands, the first,
    middle and last thirds are blue, green and red.
    """
    with naming(image.names[0]):
        picture = next(image.entries()).picture(Draft(side))
        rows, columns = pixel_format.window(*picture.size)
    shape = rows.stop - rows.start, columns.stop - columns.start
    size = replace(pixel_format, draft_margin=1).resized(*fitted(shape, min(side, max(shape))))
    shown = size.to_working(load_all(image, size, training=True))[0]
    if size.bands > 3:
        shown = np.dstack([own.mean(axis=2) for own in np.array_split(shown, 3, axis=2)[::-1]])
    return _as_bytes(shown[..., np.arange(3) % shown.shape[2]])


def tint(backdrop: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Colour `backdrop` by `strength`, from −1 (against) to 1 (for)."""
    cover = _STRONGEST_TINT * np.abs(strength)[..., None]
    colour = np.where(strength[..., None] > 0, FOR, AGAINST)
    return _as_bytes(backdrop * (1 - cover) + colour * cover)


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Lay a heat map over a pale grey copy of `picture`, so that all colour is evidence."""
    strength = _unit_peak(heat).astype(np.float32)[None, :, :, None]
    strength = resize_pixels(strength, *picture.shape[:2])[0, :, :, 0]
    return tint(pale(picture), strength)


def pale(picture: np.ndarray) -> np.ndarray:
    """Give a light grey copy (H, W, 1), on which any colour shows."""
    return 105 + 0.58 * picture.mean(axis=2, keepdims=True)


def atom_picture(bank: Bank, atom: int, sign: int = 0) -> np.ndarray:
    """Show an atom, or with sign 1 its negative. Of any bands but three, show the strongest."""
    values = bank.atoms[atom] * (-1 if sign else 1)
    if values.shape[2] != 3:
        values = values[:, :, [np.square(values).sum(axis=(0, 1)).argmax()] * 3]
    return _as_bytes(127.5 * (1 + _unit_peak(values)))


def shaded(values: np.ndarray, top: float | None = None) -> np.ndarray:
    """Show values that are not negative, from nearly white at zero to ink at the `top`.

    That is by default the largest of them.
    """
    shares = _unit_peak(values) if top is None else (values / top).clip(max=1)
    return _as_bytes(244 + shares[..., None] * (INK - 244))


def _unit_peak(values: np.ndarray) -> np.ndarray:
    return values / (np.abs(values).max() or 1)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def data_url(rgb: np.ndarray, kind: str = "png") -> str:
    """Embed RGB bytes as a PNG or, for photographs, a JPEG."""
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, kind, **({"quality": 85} if kind == "jpeg" else {}))
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
