"""Tagging: any number of several tags for each image."""

from patchpool.tasks.tags.task import Tagging

__all__ = ["Tagging"]
