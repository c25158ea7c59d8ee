"""What a detector found in one image, drawn so that a reader needs no legend."""

from dataclasses import replace

import numpy as np

from patchpool.images import Images, PixelFormat, resize_pixels
from patchpool.images.batches import load_all
from patchpool.messages import counted
from patchpool.report import pictures
from patchpool.report.pictures import image_name
from patchpool.tasks.anomalies.findings import Finding, fault_text

_SIDE, _MARGIN, _BANNER, _LEAST_WIDTH = 640, 20, 64, 700
_RED, _GREEN = "#c62828", "#2b7a47"


def views(
    pixel_format: PixelFormat, image: Images, found: Finding, side: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the whole image as RGB bytes, and a copy in which its flaws glow."""
    size = pictures.fitted(found.placement.size, side)
    display = replace(pixel_format, crop=None).resized(*size)
    picture = pictures.viewable(load_all(image, display)[0], pixel_format)
    # An image that passes stays pale, however its few odd spots compare with each other.
    low, peak = np.median(found.cells), found.cells.max()
    glow = ((found.cells - low) / (peak - low + 1e-6) * 1.25 - 0.25).clip(0) * (
        1 if found.anomalous else 0.15
    )
    strength = resize_pixels(found.placement.laid(glow, 0)[None, ..., None], *size)[0, ..., 0]
    return picture, pictures.tint(pictures.pale(picture), strength)


def draw_finding(
    pixel_format: PixelFormat, image: Images, found: Finding, kind: str = "png"
) -> bytes:
    """Draw the verdict, the image with its boxes, and its map, in the format `kind`."""
    from patchpool.report.canvas import Canvas  # Matplotlib's drawing is slow to import.

    picture, glowing = views(pixel_format, image, found, _SIDE)
    height, width = picture.shape[:2]
    whole, top = max(2 * width + 3 * _MARGIN, _LEAST_WIDTH), _BANNER + 44
    canvas, colour = Canvas(whole, top + height + 44), _RED if found.anomalous else _GREEN
    verdict = "GOOD: no flaw found"
    detail = f"Score {found.score:.1f}. Images are flagged above {found.threshold:.1f}."
    if found.reason:
        verdict, detail = f"ANOMALY: {fault_text(found.reason)}", "Check how the image was taken."
    elif found.anomalous:
        verdict = f"ANOMALY: {counted(len(found.flaws), 'flaw')} found"
    canvas.picture(
        0, 0, whole, _BANNER, np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)[None, None]
    )
    canvas.text(_MARGIN, _BANNER / 2, verdict, 28, weight="bold", color="white")
    titles = (
        "Look in the red boxes" if found.boxes else "The image",
        "Orange is unlike the good images",
    )
    for left, shown, title in zip(
        (_MARGIN, (whole + _MARGIN) // 2), (picture, glowing), titles, strict=True
    ):
        canvas.text(left, top - 18, title, 16, weight="bold")
        canvas.picture(left, top, width, height, shown)
    scale = height / found.placement.size[0]
    for box in found.boxes:
        canvas.box(np.multiply(box, scale) + np.tile([_MARGIN, top], 2), _RED)
    canvas.text(
        _MARGIN, top + height + 22, f"{image_name(image.names[0])}   {detail}", 14, color="#5b6673"
    )
    return canvas.file(kind, {"Title": verdict, "Description": detail})
