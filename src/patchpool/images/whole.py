"""Loading an image at its own size, by the same path as any other."""

from dataclasses import dataclass

from patchpool.errors import DataError
from patchpool.images.collection import Images, ListedImages
from patchpool.images.loading import Loaded, load_pixels
from patchpool.images.picture import Draft, Picture
from patchpool.images.pixel_format import PixelFormat
from patchpool.messages import naming


@dataclass(slots=True)
class _Decoded:
    name: str
    decoded: Picture

    def picture(self, draft: Draft | None = None) -> Picture:
        return self.decoded


def load_whole(image: Images, pixel_format: PixelFormat, *, training: bool = False) -> Loaded:
    """Bring a lone image to the format's bands and scale, or raise an error that names it."""
    (entry,) = image.entries()
    with naming(entry.name):
        picture = entry.picture()
        own = pixel_format.resized(*picture.size)
    decoded = ListedImages([_Decoded(entry.name, picture)]).in_range(image.input_range)
    if (loaded := load_pixels(decoded, own, training=training)).failures:
        raise DataError(loaded.failures[0])
    return loaded
