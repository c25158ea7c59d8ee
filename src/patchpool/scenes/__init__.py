"""Mapping one large scene or strip, tile by tile or pixel by pixel."""

from patchpool.scenes.scanning import scan_scene

__all__ = ["scan_scene"]
