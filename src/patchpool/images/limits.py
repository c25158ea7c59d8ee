"""The largest inputs accepted. Each is checked from a header, before memory is spent."""

from patchpool.errors import DataError

MAX_PIXELS = 260_000_000
MAX_BANDS = 1024
MAX_DECODED_BYTES = 2 * 2**30
MAX_FILE_BYTES = 2**30
MAX_ARRAY_BYTES = 8 * 2**30
MAX_UNPACKED_BYTES = 64 * 2**30  # Of a compressed tar archive.


def check_bytes(size: int, limit: int) -> None:
    """Refuse content that unpacks to more than `limit` bytes."""
    if size > limit:
        raise DataError(f"it holds {size:,} bytes, over the limit of {limit // 2**30} GiB")


def check_dimensions(height: int, width: int, bands: int = 1, itemsize: int = 1) -> None:
    """Refuse an image that is empty, or too large to decode."""
    if not height * width * bands:
        raise DataError("it has no pixels")
    if height * width > MAX_PIXELS:
        raise DataError(
            f"it is {width}×{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if bands > MAX_BANDS:
        raise DataError(f"it has {bands} bands, over the limit of {MAX_BANDS}")
    check_bytes(height * width * bands * itemsize, MAX_DECODED_BYTES)
