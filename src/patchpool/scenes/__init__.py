"""Classifying one large scene or strip, tile by tile."""

from patchpool.scenes.scanning import scan_scene

__all__ = ["scan_scene"]
