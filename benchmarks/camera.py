"""Latency of a load-once camera loop on 512 px frames.

python benchmarks/camera.py MODEL [MODEL ...]
"""

import sys
import time
from pathlib import Path

import numpy as np
from peers.markdown import print_table

from patchpool import load

FRAMES = 1000


def measure(path: Path) -> list[str]:
    model, seconds = load(path), []
    frames = np.random.default_rng(0).integers(0, 256, (8, 512, 512, 3), np.uint8)
    model.predict([frames[0]])
    for number in range(FRAMES):
        start = time.perf_counter()
        model.predict([frames[number % len(frames)]])
        seconds.append(time.perf_counter() - start)
    return [path.stem, *(f"{1e3 * value:.1f}" for value in np.percentile(seconds, (50, 99)))]


if __name__ == "__main__":
    rows = (measure(Path(path)) for path in sys.argv[1:])
    print_table("One RGB frame at a time", ["Model", "Median, ms", "99th percentile, ms"], rows)
