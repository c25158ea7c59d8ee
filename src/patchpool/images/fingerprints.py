"""Recognising exact copies among loaded images."""

import hashlib

import numpy as np


def fingerprints(pixels: np.ndarray) -> np.ndarray:
    """Hash each image's pixels to 64 bits."""
    hashes = (hashlib.sha256(image.tobytes()).digest()[:8] for image in pixels)
    return np.frombuffer(b"".join(hashes), np.uint64).copy()
