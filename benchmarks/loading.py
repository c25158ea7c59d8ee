"""Time image loading on one thread, beside Pillow's plain open-then-resize.

    python benchmarks/loading.py [DATA ...] [--size 64]

Photos are generated. Each DATA is a data set, which is also timed on every core.
"""

import argparse
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from patchpool.datasets import read_dataset
from patchpool.images import as_images, load_pixels, survey
from patchpool.threads import available_threads, run_in_threads

SHARD = 256


def best_seconds(work: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(work, number=number, repeat=3)) / number


def write_photo(path: Path, width: int, height: int) -> None:
    """Write a baseline JPEG with detail at every scale, so that its size is like a photo's."""
    random = np.random.default_rng(0)
    pixels = np.full((height, width, 3), 128, np.float32)
    for cell, contrast in ((256, 60), (32, 30), (4, 14), (1, 6)):
        layer = random.integers(0, 256, (height // cell + 1, width // cell + 1, 3), np.uint8)
        smooth = Image.fromarray(layer).resize((width, height), Image.Resampling.BICUBIC)
        pixels += (np.asarray(smooth, np.float32) - 128) * (contrast / 128)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def time_photos(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "photo.jpg"
        write_photo(path, 4000, 3000)
        photo = as_images([path])
        pixel_format = survey(photo).resized(size, size)

        def plain() -> None:
            with Image.open(path) as image:
                np.asarray(image.resize((size, size)))

        ours, theirs = best_seconds(lambda: load_pixels(photo, pixel_format)), best_seconds(plain)
        print(
            f"12-megapixel JPEG of {path.stat().st_size / 1e6:.1f} MB: {ours * 1e3:.0f} ms; "
            f"Pillow {theirs * 1e3:.0f} ms; {theirs / ours:.1f}× as fast"
        )
        for count in (2, 20):
            tracemalloc.start()
            load_pixels(as_images([path] * count), pixel_format)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"  peak of Python and NumPy memory for {count} photos: {peak / 1e6:.1f} MB")


def time_frame(side: int, size: int) -> None:
    frame = np.zeros((1, side, side, 3), np.uint8)
    pixel_format = survey(as_images(frame)).resized(size, size)
    seconds = best_seconds(lambda: load_pixels(as_images(frame), pixel_format), 100)
    print(f"One {side}×{side} array of bytes: {seconds * 1e6:.0f} µs")


def time_dataset(path: str, size: int) -> None:
    start = time.perf_counter()
    images = read_dataset(path).images
    listed = time.perf_counter()
    native = survey(images)
    surveyed = time.perf_counter()
    print(f"{path}: listed in {listed - start:.2f} s, surveyed in {surveyed - listed:.2f} s")
    pixel_format = native.resized(min(native.height, size), min(native.width, size))
    shards = [images[first : first + SHARD] for first in range(0, len(images), SHARD)]
    for threads in sorted({1, available_threads()}):
        start = time.perf_counter()
        run_in_threads(lambda shard: load_pixels(shard, pixel_format).failures, shards, threads)
        print(
            f"  {len(images) / (time.perf_counter() - start):,.0f} images/s on {threads} thread(s)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", help="data sets to time")
    parser.add_argument("--size", type=int, default=64, help="largest working size")
    arguments = parser.parse_args()
    time_photos(arguments.size)
    for side in (arguments.size, 512):
        time_frame(side, arguments.size)
    for path in arguments.data:
        time_dataset(path, arguments.size)


if __name__ == "__main__":
    main()
