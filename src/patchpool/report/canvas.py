"""A Matplotlib figure addressed in pixels, whose text is never read as mathematics."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.transforms import IdentityTransform
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from patchpool.files import SOFTWARE
from patchpool.report.pictures import spelt_out

_DPI = 72  # So that a point is a pixel.
_FONT = "DejaVu Sans"  # Matplotlib ships it.
_RIGHT_MARGIN = 24


class Canvas:
    """A white sheet. Positions are pixels from the top left."""

    def __init__(self, width: int, height: int) -> None:
        self._width, self._height = width, height
        self._figure = Figure((width / _DPI, height / _DPI), _DPI, facecolor="white")
        self._agg = FigureCanvasAgg(self._figure)

    def picture(self, x: float, y: float, width: float, height: float, rgb: np.ndarray) -> None:
        """Stretch RGB bytes over a rectangle, without smoothing."""
        size = round(width), round(height)
        stretched = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.NEAREST))
        self._figure.figimage(stretched, round(x), round(self._height - y - height), origin="upper")

    def box(self, edges: np.ndarray, colour: str) -> None:
        """Outline (left, top, right, bottom), with a white edge that shows on any ground."""
        left, top, right, bottom = edges
        corner, sides = (left, self._height - bottom), (right - left, bottom - top)
        for width, shade in ((5, "white"), (2.5, colour)):
            self._figure.add_artist(
                Rectangle(
                    corner,
                    *sides,
                    fill=False,
                    edgecolor=shade,
                    linewidth=width,
                    transform=IdentityTransform(),
                )
            )

    def text(
        self, x: float, y: float, text: str, size: float, room: float | None = None, **style: Any
    ) -> None:
        """Write one line, centred on `y`, smaller if it would be wider than `room`."""
        text, families = _drawable(text)
        style.setdefault("color", "#1b232c")
        style |= {"va": "center", "family": families, "size": size}
        line = self._figure.text(
            x / self._width, 1 - y / self._height, text, parse_math=False, usetex=False, **style
        )
        room = room or self._width - x - _RIGHT_MARGIN
        if (width := line.get_window_extent().width) > room:
            line.set_fontsize(size * room / width)

    def file(self, kind: str, notes: dict[str, str]) -> bytes:
        """Give a PNG, an SVG or a PDF, which also holds the Title and Description in `notes`."""
        if kind == "png":
            return self._png(notes)
        title, text = notes["Title"], notes["Description"]
        # With no date and fixed ids, the same picture is the same file.
        own = {
            "svg": {"Description": text, "Date": None},
            "pdf": {"Subject": text, "CreationDate": None},
        }
        metadata = {"Title": title, "Creator": SOFTWARE["Software"]} | own[kind]
        with rc_context(
            {"svg.hashsalt": "patchpool", "svg.image_inline": True, "savefig.bbox": None}
        ):
            self._figure.savefig(content := io.BytesIO(), format=kind, dpi=_DPI, metadata=metadata)
        return content.getvalue()

    def _png(self, notes: dict[str, str]) -> bytes:
        self._agg.draw()
        info = PngInfo()
        for key, text in (SOFTWARE | notes).items():
            info.add_text(key, text)
        drawn = Image.fromarray(np.asarray(self._agg.buffer_rgba())).convert("RGB")
        drawn.save(content := io.BytesIO(), "PNG", pnginfo=info, compress_level=1)
        return content.getvalue()


def _lacking(path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(path)
    return {each for each in characters if not font.get_char_index(ord(each))}


def _drawable(text: str) -> tuple[str, list[str]]:
    """Find installed fonts for `text`. What none has is spelt out, rather than drawn as a box."""
    families = [_FONT]
    missing = _lacking(font_manager.findfont(_FONT), set(text))
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda each: each.name):
        if not missing:
            break
        # Matplotlib's last-resort font has a box for every character.
        usable = entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name
        if usable and Path(entry.fname).exists():
            if (still := _lacking(entry.fname, missing)) != missing:
                families.append(entry.name)
            missing = still
    return "".join(spelt_out(each) if each in missing else each for each in text), families
