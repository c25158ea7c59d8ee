"""From files and arrays, as people have them, to pixels of one format."""

from patchpool.images.bands import is_grey
from patchpool.images.collection import Images
from patchpool.images.inputs import as_images
from patchpool.images.loading import load_pixels
from patchpool.images.pixel_format import PixelFormat
from patchpool.images.resizing import resize_pixels
from patchpool.images.surveying import survey

__all__ = [
    "Images",
    "PixelFormat",
    "as_images",
    "is_grey",
    "load_pixels",
    "resize_pixels",
    "survey",
]
