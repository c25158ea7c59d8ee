"""The place from which `painting` imports the reader of TIFFs' windows."""

from patchpool.images.tiff_windows import TiffWindows, band_pages

__all__ = ["TiffWindows", "band_pages"]
